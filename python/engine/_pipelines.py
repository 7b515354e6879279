"""From dicts and steps in Python to a pipeline's JSON."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import PipelineError
from ._steps import Item, Step, StepFunction, axes_of, known

# The fields that name Python code.
CODE = ("module", "function", "callback")


class Pipeline:
    def __init__(self, given: Any, workspace: _native.Workspace) -> None:
        self.workspace, self.steps = workspace, dict[str, Any]()
        self.addresses: dict[int, str] = {}
        self.codes: list[Any] = []
        # The name of each `Step` by its `id`. The step is kept, so that no other gets that.
        self.names: dict[int, tuple[str, Step]] = {}
        self.pending: list[tuple[str, Any]] = []
        self.others: dict[str, Any] = {}
        self.counts: dict[str, int] = {}
        if isinstance(given, Mapping) and isinstance(given.get("steps"), Mapping):
            self.others, given = {name: it for name, it in given.items() if name != "steps"}, given["steps"]
        if isinstance(given, Mapping):
            for name, step in given.items():
                self.add(name, step)
        else:
            for step in given if isinstance(given, list | tuple) else [given]:
                if not isinstance(step, Step):
                    called = " (call it to get a step)" * isinstance(step, StepFunction)
                    raise PipelineError(f"expected a file, a dict or steps, found {step!r}{called}")
                self.name_of(step)
        # In turn, since a chain can be longer than the stack is deep.
        while self.pending:
            name, step = self.pending.pop()
            self.steps[name] = self.config_of(step)

    def text(self) -> str:
        return json.dumps(self.others | {"steps": self.steps}, indent=2)

    def add(self, name: str, step: Any) -> None:
        if name in self.steps:
            raise PipelineError(f"two steps are called `{name}`")
        self.steps[name] = None
        self.pending.insert(0, (name, step))
        if isinstance(step, Step):
            self.names.setdefault(id(step), (name, step))

    def name_of(self, step: Step) -> str:
        if id(step) not in self.names:
            name = step.name or step.label
            while not step.name and name in self.steps:
                self.counts[step.label] = self.counts.get(step.label, 1) + 1
                name = f"{step.label}-{self.counts[step.label]}"
            self.add(name, step)
        return self.names[id(step)][0]

    def address_of(self, code: Any, for_tracebacks: bool = True) -> str:
        from ._shipping import address_of

        if id(code) not in self.addresses:
            self.addresses[id(code)] = address_of(code, self.workspace, for_tracebacks)
            self.codes.append(code)
        return self.addresses[id(code)]

    def config_of(self, step: Any) -> Any:
        if isinstance(step, Step) and isinstance(step.type, StepFunction):
            fields = {"step_metadata": step.type.options["metadata"]} if step.type.options["metadata"] else {}
            step = {"type": "python", "function": step.type} | fields | step.fields
            if "sweep" in step:
                grid = {f"args.{axis}": it for axis, it in axes_of(step["sweep"]).items()}
                step["sweep"] = grid if axes_of(step["sweep"]) is step["sweep"] else step["sweep"] | {"grid": grid}
        elif isinstance(step, Step):
            step = {"type": step.type} | step.fields
        if not isinstance(step, Mapping):
            return self.field(step)
        kind = step.get("type")
        is_python = kind == "python" or isinstance(kind, str) and kind in known
        fields = {}
        for name, it in step.items():
            is_argument = name in ("args", "sweep") or kind != "python" and not name.startswith("step_")
            fields[name] = self.argument(it, name == "sweep") if is_python and is_argument else self.field(it, name)
        return fields

    def reference(self, value: Step | Item) -> dict[str, Any]:
        return (
            {"ref": self.name_of(value)} if isinstance(value, Step) else self.reference(value.step) | {"key": value.key}
        )

    def field(self, value: Any, name: str = "") -> Any:
        """For the engine's own steps and parts."""
        if isinstance(value, Step | Item):
            return self.reference(value)
        if isinstance(value, Mapping):
            return {key: self.field(it, key) for key, it in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.field(it, name) for it in value]
        if value is None or isinstance(value, str | int) or isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "to_parquet") or hasattr(value, "write_parquet"):
            return self.table(value)
        if hasattr(value, "tolist"):
            return self.field(value.tolist(), name)
        if name == "callbacks":
            return {"type": "python", "callback": self.address_of(value)}
        if name in ("model", "loss") and callable(value):
            return {"type": "torch", "module" if name == "model" else "function": self.address_of(value, False)}
        if name in CODE:
            return self.address_of(value, name != "module")
        raise PipelineError(f"`{name}` cannot be {value!r}, which is not JSON")

    def table(self, frame: Any) -> str:
        import hashlib
        import io

        from ._shipping import write_new

        written = io.BytesIO()
        frame.to_parquet(written, index=False) if hasattr(frame, "to_parquet") else frame.write_parquet(written)
        file = self.workspace.inbox(hashlib.sha256(written.getbuffer()).hexdigest()) / "table.parquet"
        if not file.exists():
            write_new(file, written.getvalue())
        return str(file)

    def argument(self, value: Any, is_sweep: bool = False) -> Any:
        """For a Python function, which is to get the very value."""
        kind = type(value)
        if isinstance(value, Step | Item):
            return self.reference(value)
        if is_sweep and isinstance(value, Mapping):
            return {name: self.argument(it, True) for name, it in value.items()}
        if is_sweep and hasattr(value, "__iter__"):
            return [self.argument(it) for it in getattr(value, "tolist", lambda: value)()]
        if (
            value is None
            or kind in (bool, str)
            or kind is int
            and abs(value) < 2**63
            or kind is float
            and math.isfinite(value)
        ):
            return value
        if kind is list or kind is tuple and any(isinstance(it, Step | Item) for it in value):
            return [self.argument(it) for it in value]
        if kind is dict and all(type(name) is str and not name.startswith("$") for name in value):
            return {name: self.argument(it) for name, it in value.items()}
        if is_literal(value):
            return {"$literal": repr(value)}
        from ._shipping import ship

        parcel = ship(value, "value", self.workspace)
        strings = [os.fspath(value)] if isinstance(value, os.PathLike) else parcel.strings
        return {"$object": {"file": str(parcel.file), "digest": parcel.digest, "strings": strings}}


def is_literal(value: Any) -> bool:
    """Whether its `repr` gives it back, and is the same in each process."""
    if type(value) in (tuple, list, dict):
        return len(value) < 100 and all(map(is_literal, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, str) or type(value) is float and math.isfinite(value)
