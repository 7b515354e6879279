"""What a function's parameters accept, and how an argument becomes what its annotation says."""

import dataclasses
import enum
import inspect
import os
import types
import typing
from collections import abc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import sources
from .replies import Refusal
from .values import is_json

NAMES: dict[Any, str] = {type(None): "None", bool: "bool", int: "int", float: "float", str: "str"}
LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Set)
DICTS = (dict, abc.Mapping)


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """An annotation that cannot be evaluated counts as none."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})

    def evaluated(it: inspect.Parameter) -> inspect.Parameter:
        try:
            return it.replace(annotation=eval(it.annotation, scope)) if isinstance(it.annotation, str) else it
        except Exception:
            return it.replace(annotation=it.empty)

    return {name: evaluated(it) for name, it in inspect.signature(function).parameters.items()}


def choices_in(annotation: Any) -> list[Any]:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return choices_in(inner[0])
    return (
        [it for each in inner for it in choices_in(each)] if origin in (typing.Union, types.UnionType) else [annotation]
    )


def is_path(annotation: Any) -> bool:
    origin = typing.get_origin(annotation) or annotation
    return isinstance(origin, type) and issubclass(origin, os.PathLike)


def is_frame(annotation: Any) -> bool:
    return getattr(annotation, "__name__", "") == "DataFrame" and annotation.__module__.startswith("pandas")


def accepted_by(annotation: Any) -> list[str] | None:
    """The kinds of JSON that it takes, unless that is not known."""
    kinds = []
    for choice in choices_in(annotation):
        origin = typing.get_origin(choice) or choice
        if origin is typing.Literal:
            kinds += [NAMES.get(type(it), "?") for it in typing.get_args(choice)]
        elif choice is None or isinstance(choice, type) and choice in NAMES:
            kinds.append(NAMES.get(choice, "None"))
        elif is_path(choice) or is_frame(choice):
            kinds.append("path")
        else:
            kinds.append(
                "list" if origin in LISTS else "dict" if origin in DICTS or dataclasses.is_dataclass(origin) else "?"
            )
    return None if "?" in kinds else sorted(set(kinds))


def can_be_recorded(default: Any) -> bool:
    """A string that is not in the source may be a secret."""
    if isinstance(default, str):
        return any(repr(default)[1:-1].encode() in text for _, text in sources.compiled.values())
    return not isinstance(default, list | dict) and is_json(default, finite=True)


def describe(function: Callable[..., Any], is_bound: bool) -> dict[str, Any]:
    parameters, takes_any = {}, False
    for name, it in list(parameters_of(function).items())[is_bound:]:
        takes_any |= it.kind is it.VAR_KEYWORD
        if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL):
            accepts = accepted_by(it.annotation)
            if accepts and it.default is None:
                accepts.append("None")
            default = [it.default] if can_be_recorded(it.default) and "path" not in (accepts or ()) else []
            parameters[name] = {"is_required": it.default is it.empty, "default": default, "accepts": accepts}
    return {"parameters": parameters, "takes_any": takes_any}


def convert(value: Any, annotation: Any) -> Any:
    """JSON has no paths, tuples or dataclasses, and may write a float as a whole number."""
    choices = choices_in(annotation)
    if any(type(value) is it for it in choices):
        return value
    for choice in choices:
        origin, inner = typing.get_origin(choice) or choice, typing.get_args(choice)
        if type(value) is int and choice is float:
            return float(value)
        if isinstance(value, str) and is_path(choice):
            return Path(value)
        if isinstance(value, str | Path) and is_frame(choice):
            return read_table(Path(value))
        if origin is typing.Literal and len(choices) == 1 and value not in inner:
            raise Refusal(f"{value!r} is none of {', '.join(map(repr, inner))}")
        if isinstance(origin, enum.EnumMeta) and isinstance(value, str | int):
            return origin(value)
        if type(value) is list and origin in LISTS:
            is_fixed = origin is tuple and len(inner) == len(value) and ... not in inner
            items = [convert(it, inner[at if is_fixed else 0] if inner else Any) for at, it in enumerate(value)]
            return origin(items) if origin in (tuple, set, frozenset) else items
        if type(value) is dict and origin in DICTS and inner:
            return {name: convert(it, inner[1]) for name, it in value.items()}
        if type(value) is dict and isinstance(origin, type) and dataclasses.is_dataclass(origin):
            hints = typing.get_type_hints(origin)
            return origin(**{name: convert(it, hints.get(name)) for name, it in value.items()})
    return value


def read_table(path: Path, texts: abc.Iterable[str] = ()) -> Any:
    """The columns `texts` stay text, whatever they hold."""
    import pandas

    types = dict.fromkeys(texts, str)
    if path.is_dir() or ".parquet" in path.suffixes:
        return pandas.read_parquet(path)
    if ".jsonl" in path.suffixes:
        return pandas.read_json(path, lines=True, dtype=types or True)
    table = pandas.read_csv(path, sep="\t" if ".tsv" in path.suffixes else ",", dtype=types)
    if len(table.columns) == 1 and (marks := [mark for mark in ";\t|," if mark in table.columns[0]]):
        hint = "take it as a `Path`, and call `pandas.read_csv` with that `sep`"
        raise Refusal(f"`{path.name}` seems to have {marks[0]!r} between its cells", hint)
    return table
