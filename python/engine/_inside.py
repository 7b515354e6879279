"""For the code of a running step: a Python function, or a script in a `shell_step`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import SupportsFloat

from ._errors import Error


def given(variable: str) -> Path:
    if variable not in os.environ:
        raise Error("this can only be called in a running step")
    return Path(os.environ[variable])


def output() -> Path:
    """The folder that becomes the step's result."""
    return given("ENGINE_OUTPUT")


def checkpoints() -> Path:
    """A folder that outlasts Ctrl-C, a kill, a failure and a requeue, until the step has its result."""
    return given("ENGINE_CHECKPOINTS")


@contextmanager
def saving(name: str) -> Iterator[Path]:
    """A path for a file or a folder, which then replaces the checkpoint `name`. A kill never leaves half of it."""
    import shutil

    target = checkpoints() / name
    # Beside the folder, and with the same name, by which some libraries choose the format.
    staging = checkpoints().with_name(f".saving-{os.getpid()}-{os.urandom(4).hex()}")
    unfinished = staging / "new" / target.name
    unfinished.parent.mkdir(parents=True)
    try:
        yield unfinished
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and unfinished.exists():
            target.rename(staging / "old")
        unfinished.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def log(step: int, /, **metrics: SupportsFloat) -> None:
    """Adds a point to the step's curves, which the report and TensorBoard show while it runs."""
    numbers = {name: float(getattr(it, "detach", lambda it=it: it)()) for name, it in metrics.items()}
    with given("ENGINE_HISTORY").open("a", encoding="utf-8") as history:
        history.write(json.dumps({"step": int(step)} | numbers) + "\n")
