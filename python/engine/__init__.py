"""A workflow engine in which training a neural network is a cached step."""

# Each name is imported when it is first used, so that this takes no time. `typing` alone would take longer.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._datasets import Dataset, Split
    from ._errors import Error, PipelineError, StepError
    from ._inside import checkpoints, log, output, saving
    from ._models import Model, load
    from ._results import Report, Result, Run, Workspace
    from ._running import run
    from ._steps import DillFormat, JsonFormat, Step, TextFormat, TorchFormat, step

__all__ = [
    "Dataset", "DillFormat", "Error", "JsonFormat", "Model", "PipelineError", "Report", "Result", "Run", "Split",
    "Step", "StepError", "TextFormat", "TorchFormat", "Workspace", "checkpoints", "load", "log", "output", "run",
    "saving", "step",
]  # fmt: skip
_HOMES = {
    "_datasets": "Dataset Split",
    "_errors": "Error PipelineError StepError",
    "_inside": "checkpoints log output saving",
    "_models": "Model load",
    "_results": "Report Result Run Workspace",
    "_running": "run",
    "_steps": "DillFormat JsonFormat Step TextFormat TorchFormat step",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return __import__("_native", globals(), level=1).VERSION
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(__import__(home, globals(), level=1), name)
                return globals()[name]
        raise AttributeError(f"module 'engine' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
