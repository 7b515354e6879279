"""Showing a run where the engine cannot write for itself: in a notebook, or wherever `sys.stderr` has been pointed."""

import json
import sys
from typing import Any


class Lines:
    draws = False

    def show(self, line: str) -> None:
        if sys.stderr:
            sys.stderr.write(line)
            sys.stderr.flush()


class Notebook(Lines):
    """The lines as output, and below the first of them a bar for each step that tells its progress."""

    draws = True

    def __init__(self) -> None:
        self.bars: dict[str, dict[str, Any]] = {}
        self.handle: Any = None

    def show(self, line: str) -> None:
        from IPython.display import HTML, display

        if not line.startswith('\x1e["'):
            # Jupyter shows standard error in red.
            print(line, end="", flush=True)
            return
        label, state = json.loads(line[1:])
        self.bars = {name: it for name, it in (self.bars | {label: state}).items() if it}
        page = HTML("".join(bar(name, **it) for name, it in self.bars.items()))
        if self.handle:
            self.handle.update(page)
        elif self.bars:
            self.handle = display(page, display_id=True)


def bar(label: str, position: int, total: int, text: str) -> str:
    from html import escape

    amount = f' value="{position:d}" max="{total:d}"' if total else ""
    return f"<div><b>{escape(label)}</b> <progress{amount}></progress> {escape(text)}</div>"


def display_for_stderr(quiet: bool) -> Lines | None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return Lines() if quiet else Notebook()
    return None if sys.stderr is sys.__stderr__ else Lines()
