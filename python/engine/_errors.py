"""The package's exceptions."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._results import Run


class Error(Exception):
    """Anything that the engine refuses, or that fails in it."""

    __module__ = "engine"


class PipelineError(Error):
    """The pipeline or the call is wrong. Nothing has run."""

    __module__ = "engine"


class StepError(Error):
    """A step has failed. `run` has the results of the others."""

    __module__ = "engine"
    run: Run
