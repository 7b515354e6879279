"""Steps as Python objects, which describe work and do none."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, overload

from ._errors import PipelineError

# What any step takes beside its own fields.
OPTIONS = ("cache_results", "step_extra_dependencies", "step_metadata", "step_resources", "sweep")

# The latest function of each name, for pipelines that have the name as a `type`.
known: dict[str, StepFunction] = {}


class Step:
    """A step of any type, with the fields that it has in JSON. Another step among those is a reference."""

    def __init__(self, type: str | StepFunction, /, *, step_name: str | None = None, **fields: Any) -> None:
        self.type, self.name, self.fields = type, step_name, fields

    def __getitem__(self, key: str | int) -> Item:
        """One item, value or file of its result."""
        return Item(self, key)

    def __iter__(self) -> NoReturn:
        raise TypeError("a step has no value until it is run; take its items as `step[0]` and `step[1]`")

    def __repr__(self) -> str:
        return f"<engine.Step {self.name or self.label}>"

    @property
    def label(self) -> str:
        return self.type.rpartition("::")[2] if isinstance(self.type, str) else self.type.options["name"]

    def result(self, workspace: str | os.PathLike[str] | None = None) -> Any:
        """Runs it unless it is cached, and returns its value."""
        from ._running import run

        return run(self, workspace=workspace)[self].value


class Item:
    def __init__(self, step: Step, key: str | int) -> None:
        self.step, self.key = step, key

    def __getitem__(self, key: str | int) -> Item:
        return Item(self.step, f"{self.key}.{key}")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.step)


class StepFunction:
    """What `step` makes of a function. The function itself is `function`."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options = function, options

    def __call__(self, *args: Any, **named: Any) -> Any:
        """A step that calls the function with these arguments. Inside a running step, it is simply called."""
        if "ENGINE_WORKER" in os.environ and "ENGINE_OUTPUT" in os.environ:
            return self.function(*args, **named)
        import inspect

        signature = inspect.signature(self.function)
        signature = signature.replace(parameters=list(signature.parameters.values())[self.options["bind"] :])
        is_option = lambda name: name in (*OPTIONS, "step_name", "step_format") and name not in signature.parameters  # noqa: E731
        options = {name: named.pop(name) for name in list(named) if is_option(name)}
        swept = dict.fromkeys(axis for axis in axes_of(options.get("sweep", {})) if "." not in axis)
        try:
            given = signature.bind_partial(*args, **named).arguments
            signature.bind(*args, **named, **{name: None for name in swept if name not in given})
        except TypeError as error:
            raise PipelineError(f"{self.__name__}(): {error}") from None
        arguments: dict[str, Any] = {}
        for name, value in given.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                raise PipelineError(f"{self.__name__}(): a step's arguments need names, so pass a list for `*{name}`")
            arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        return Step(self, args=arguments, **options)

    def __repr__(self) -> str:
        return f"<engine.step {self.options['name']}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from ._shipping import home_of

        return self.__qualname__ if home_of(self) else (StepFunction, (self.function, self.options))


def axes_of(sweep: Mapping[str, Any]) -> Mapping[str, Any]:
    return sweep["grid"] if isinstance(sweep.get("grid"), Mapping) else sweep


class Format(str):
    """Tango's classes, as the names of formats. Results are not compressed."""

    NAME = ""

    def __new__(cls, compress: str | None = None) -> Any:
        return cls.NAME or None


class JsonFormat(Format):
    NAME = "json"


class TextFormat(Format):
    NAME = "text"


class DillFormat(Format):
    NAME = "pickle"


class TorchFormat(Format):
    NAME = "pickle"


@overload
def step(name: Callable[..., Any], /) -> StepFunction: ...
@overload
def step(
    name: str | None = None,
    *,
    version: str | int | None = None,
    deterministic: bool = True,
    cacheable: bool | None = None,
    format: str | None = None,
    keep: str | None = None,
    inherit_env: Iterable[str] = (),
    untracked: Iterable[str | os.PathLike[str]] = (),
    skip_id_arguments: Iterable[str] | None = None,
    bind: bool = False,
    exist_ok: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> Callable[[Callable[..., Any]], StepFunction]: ...
def step(
    name: Any = None,
    *,
    version: str | int | None = None,
    deterministic: bool = True,
    cacheable: bool | None = None,
    format: str | None = None,
    keep: str | None = None,
    inherit_env: Iterable[str] = (),
    untracked: Iterable[str | os.PathLike[str]] = (),
    skip_id_arguments: Iterable[str] | None = None,
    bind: bool = False,
    exist_ok: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> Any:
    """Makes a function a cached step. Calling it then gives a `Step`, which `engine.run` computes.

    name: its `type` in a pipeline, if not the function's name.
    version: a change to it runs the step again, as one to its code does anyway.
    deterministic: whether it always gives the same bytes. If not, it gets idle cores too.
    cacheable: with `False` it runs every time.
    format: `"json"`, `"text"` or `"pickle"`. By default the value's type decides.
    keep: the parameter that takes raw rows, to keep the function with models of its table.
    inherit_env: variables for libraries, such as a token. They must not change the result.
    untracked: files and folders that cannot change the result.
    skip_id_arguments: parameters that cannot change the result.
    bind: gives it a first argument with `work_dir` and `logger`, as in Tango.
    exist_ok: accepted as in Tango. A function always replaces an earlier one of its name.
    metadata: anything, to be kept in the record of a run from Python.
    """
    if format not in (None, "json", "text", "pickle"):
        raise PipelineError(f"unknown format {format!r} (expected 'json', 'text' or 'pickle')")
    lists: dict[str, Any] = {
        "inherit_env": inherit_env,
        "untracked": untracked,
        "skip_id_arguments": skip_id_arguments or (),
    }
    options: dict[str, Any] = {
        key: sorted(map(str, [it] if isinstance(it, str | os.PathLike) else it)) for key, it in lists.items()
    }
    options |= {"version": version if version is None else str(version), "deterministic": bool(deterministic)}
    options |= {"cacheable": cacheable, "format": format, "keep": keep, "bind": bool(bind), "metadata": metadata}

    def mark(function: Callable[..., Any]) -> StepFunction:
        made = StepFunction(function, options | {"name": name if isinstance(name, str) else function.__name__})
        known[made.options["name"]] = made
        return made

    return mark(name) if callable(name) else mark
