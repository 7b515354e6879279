"""Answering a request, and telling what went wrong in the user's terms."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Ends the output that belongs to a request.
MARK = b"\x1eengine: done\n"
HERE = os.path.dirname(__file__)


class Refusal(Exception):
    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(f"{problem} ({hint})" if hint else problem)
        self.problem, self.hint = problem, hint


def is_ours(file: str) -> bool:
    package = getattr(sys.modules.get("engine"), "__path__", ())
    return file.startswith((HERE, "<frozen importlib", *package)) or file.endswith(
        os.path.join("importlib", "__init__.py")
    )


def print_traceback(error: BaseException) -> str:
    """Prints it without our frames, and returns the user's innermost line."""
    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        each = pending.pop()
        each.stack[:] = [frame for frame in each.stack if not is_ours(frame.filename)]
        pending += filter(None, (each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ())))
    sys.stderr.write("".join(whole.format()))
    library = os.path.dirname(os.__file__)
    own = [
        it for it in whole.stack if "-packages" not in it.filename and not it.filename.startswith((library, "<frozen"))
    ]
    return f"{os.path.basename(own[-1].filename)}:{own[-1].lineno}: " if own else ""


def failure_of(error: BaseException) -> dict[str, str | None]:
    if isinstance(error, Refusal):
        return {"problem": error.problem, "hint": error.hint}
    if isinstance(error, KeyboardInterrupt):
        return {"problem": "it was interrupted", "hint": None}
    place, words = print_traceback(error), " ".join(str(error).split())[:500]
    is_missing = isinstance(error, ModuleNotFoundError)
    hint = f"install it for `{sys.executable}`, or set ENGINE_PYTHON to a Python that has it" if is_missing else None
    return {"problem": f"{place}{type(error).__name__}" + f": {words}" * bool(words), "hint": hint}


def reply(request: dict[str, Any], work: Callable[[], Any]) -> None:
    try:
        answer = {"Ok": work()}
    except BaseException as error:
        answer = {"Err": failure_of(error)}
    # An error may quote a file's name that is not UTF-8.
    Path(request["reply"]).write_text(json.dumps(answer, ensure_ascii=False), "utf-8", "replace")


def end_request() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        if not stream.closed:
            stream.flush()
    os.write(2, MARK)
