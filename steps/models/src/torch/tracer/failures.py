"""What went wrong, and at which line of the user's code."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

Frame = tuple[str, int | None]
BRANCHES = (
    "the graph must be the same for all data: use `torch.where` in place of an `if`, "
    "and multiply by a mask in place of selecting with it"
)


class Refusal(Exception):
    def __init__(self, problem: str, hint: str | None = None, place: str = "") -> None:
        self.problem, self.hint = f"{place}: {problem}" if place else problem, hint
        super().__init__(self.problem)


def place_among(frames: Iterable[Frame]) -> str:
    """The innermost of the user's own lines, and of a library's if that is further in. PyTorch's do not count."""
    own = library = ""
    for file, line in frames:
        path = Path(file)
        installed = re.search(r"[\\/](?:site|dist)-packages[\\/](.*)", file)
        if installed:
            library = library if Path(installed[1]).parts[0] in ("torch", "sympy") else f"{installed[1]}:{line}"
        elif path.is_file() and path.parent != Path(__file__).parent and not in_standard_library(path):
            own, library = f"{os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path}:{line}", ""
    return f"{own}, in {library}" if own and library else own or library


def in_standard_library(path: Path) -> bool:
    return path.is_relative_to(sysconfig.get_path("stdlib")) or path.name == "sitecustomize.py"


def place_in(stack_trace: str) -> str:
    return place_among((file, int(line)) for file, line in re.findall(r'File "(.+?)", line (\d+)', stack_trace))


def here() -> str:
    return place_among((frame.filename, frame.lineno) for frame in traceback.extract_stack())


def explain(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    frames: list[Frame] = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    kind, place, words = type(error).__name__, place_among(frames), str(error).strip()
    if "DataDependent" in kind or "DynamicOutputShape" in kind or "data-dependent" in words:
        return Refusal("a branch or a size depends on the data", BRANCHES, place)
    if "tensor subclasses" in words or "data pointer" in words:
        return Refusal("a tensor leaves PyTorch, as for NumPy", "compute this with PyTorch's own functions", place)
    # PyTorch's messages may go on for pages.
    problem = f"{kind}: {' '.join(words.split(chr(10) * 2)[0].split())[:500]}"
    if isinstance(error, ImportError):
        return Refusal(problem, "install it, or set ENGINE_PYTHON to a Python that has it", place)
    if "trust_remote_code" in words:
        return Refusal("it comes with code of its own", 'if you trust that, set `"trust_remote_code": true`')
    if not place:
        traceback.print_exception(error)
    return Refusal(problem, None, place)
