"""A function's value as the files of a result, and back.

Plain JSON is `metrics.json` if it is a dict with numbers, and else `value.json`. Any other value is described by the
tree in `.value`, whose leaves are JSON or name a file. Each item of a dict or a list has a folder of its own.
"""

import json
import math
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .replies import Refusal

TREE, METRICS, VALUE = ".value", "metrics.json", "value.json"
FORMATS = ("json", "text", "pickle")
STORABLE = "JSON, bytes, NumPy arrays, DataFrames, Arrow tables, tensors, a `Path`, or dicts, lists and tuples of those"
FILES = {
    "numpy": "value.npy", "pandas": "value.parquet", "series": "value.parquet", "polars": "value.parquet",
    "arrow": "value.parquet", "tensor": "value.safetensors", "tensors": "value.safetensors", "bytes": "value.bin",
    "text": "value.txt", "pickle": "value.pickle",
}  # fmt: skip
Tree = list[Any]


def is_json(value: Any, finite: bool = False) -> bool:
    """Whether JSON gives it back as it is. With `finite`, also the engine's JSON."""
    kind = type(value)
    if kind is list or kind is dict:
        items = value.values() if kind is dict else value
        return (kind is list or all(type(it) is str for it in value)) and all(is_json(it, finite) for it in items)
    if finite and kind in (int, float):
        return abs(value) < 2**63 if kind is int else math.isfinite(value)
    return value is None or kind in (bool, int, float, str)


def is_a(value: Any, module: str, name: str) -> bool:
    """Without importing a library that nobody has."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def plain(value: Any) -> Any:
    """With Python's numbers for NumPy's, lists for generators, and dicts for their subclasses."""
    if is_a(value, "numpy", "generic") and value.dtype.kind in "biufU":
        return value.item()
    if isinstance(value, dict):
        return {plain(name): plain(it) for name, it in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(plain, value))
    return list(map(plain, value)) if isinstance(value, Iterator) and not hasattr(value, "read") else value


def save(value: Any, folder: Path, format: str | None = None) -> None:
    value = value if format == "pickle" else plain(value)
    if format == "json":
        try:
            value = json.loads(json.dumps(value))
        except TypeError as error:
            raise Refusal(f"its value is not JSON: {error}", "leave `format` out") from None
    elif format == "text" and not isinstance(value, str):
        value = "".join(f"{line}\n" for line in value)
    if format in ("pickle", "text"):
        tree: Tree | None = write_file(format, value, folder, "")
    elif value is None and any(folder.iterdir()):
        tree = ["path", ""]
    else:
        tree = None if is_json(value) else write(value, folder, "")
    # Later steps and `engine compare` read these.
    shown = value if is_json(value) and not tree else None
    if isinstance(value, dict) and any(type(it) in (int, float) for it in value.values()):
        numbers = {name: it for name, it in value.items() if type(name) is str and type(it) in (int, float)}
        write_new(folder / METRICS, json.dumps(shown or numbers))
    elif not tree:
        write_new(folder / VALUE, json.dumps(value))
    if tree or {it.name for it in folder.iterdir()} not in ({METRICS}, {VALUE}):
        write_new(folder / TREE, json.dumps(tree or ["json", value]))


def write_new(path: Path, text: str) -> None:
    refuse_taken(path)
    path.write_text(text + "\n", "utf-8")


def refuse_taken(path: Path) -> None:
    if path.exists():
        raise Refusal(f"its value would replace the file `{path.name}` that it wrote", "give that another name")


def write(value: Any, root: Path, place: str) -> Tree:
    if is_json(value):
        return ["json", value]
    if isinstance(value, os.PathLike):
        return write_path(Path(value), root, place)
    if format := format_of(value):
        return write_file(format, value, root, place)
    if type(value) in (set, frozenset):
        return [type(value).__name__, write(sorted(value, key=repr), root, place)]
    if type(value) in (list, tuple):
        return [type(value).__name__, [write(it, root, f"{place}{at}/") for at, it in enumerate(value)]]
    if type(value) is dict and all(is_json(it) or type(it) is tuple and is_json(list(it)) for it in value):
        # Some file systems ignore case.
        is_plain = all(re.fullmatch(r"\w[\w -]{0,99}", str(it), re.ASCII) for it in value)
        is_plain = is_plain and len({str(it).lower() for it in value}) == len(value)
        places = [f"{place}{name if is_plain else at}/" for at, name in enumerate(value)]
        return ["dict", [[name, write(it, root, own)] for (name, it), own in zip(value.items(), places)]]
    kind = type(value)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    name += " of objects" * is_a(value, "numpy", "ndarray")
    inside = f" at `{place.rstrip('/')}`" if place else ""
    raise Refusal(f"cannot store a `{name}`{inside}", f'return {STORABLE}; or ask for `format="pickle"`')


def format_of(value: Any) -> str | None:
    if (
        type(value) is dict
        and value
        and all(type(name) is str and is_a(it, "torch", "Tensor") for name, it in value.items())
    ):
        return "tensors"
    if is_a(value, "numpy", "ndarray"):
        return None if value.dtype.hasobject or is_a(value, "numpy.ma", "MaskedArray") else "numpy"
    kinds = {
        "bytes": ("builtins", "bytes"), "pandas": ("pandas", "DataFrame"), "series": ("pandas", "Series"),
        "polars": ("polars", "DataFrame"), "arrow": ("pyarrow", "Table"), "tensor": ("torch", "Tensor"),
    }  # fmt: skip
    return next((format for format, kind in kinds.items() if is_a(value, *kind)), None)


def write_path(path: Path, root: Path, place: str) -> Tree:
    if not path.exists():
        raise Refusal(f"it returns the path `{path}`, where there is nothing", "return a `str` for the name alone")
    if path.resolve().is_relative_to(root.resolve()):
        return ["path", path.resolve().relative_to(root.resolve()).as_posix()]
    if root.resolve().is_relative_to(path.resolve()):
        raise Refusal(f"it returns the folder `{path}`, which holds the workspace", "write into `engine.output()`")
    if path.is_dir():
        shutil.copytree(path, root / place, dirs_exist_ok=True, copy_function=shutil.copyfile)
        return ["path", place]
    (root / place).mkdir(parents=True, exist_ok=True)
    refuse_taken(root / place / path.name)
    shutil.copyfile(path, root / place / path.name)
    return ["path", place + path.name]


def write_file(format: str, value: Any, root: Path, place: str) -> Tree:
    path, further = root / place / FILES[format], list[Any]()
    path.parent.mkdir(parents=True, exist_ok=True)
    refuse_taken(path)
    if format == "numpy":
        sys.modules["numpy"].save(path, value, allow_pickle=False)
    elif format in ("pandas", "series"):
        further = [plain(value.name)] if format == "series" else []
        try:
            (value.to_frame("value") if format == "series" else value).to_parquet(path)
        except (TypeError, ValueError, NotImplementedError) as error:
            hint = 'give each column one type; or ask for `format="pickle"`'
            raise Refusal(f"cannot store this DataFrame as Parquet: {error}", hint) from None
    elif format == "polars":
        value.write_parquet(path)
    elif format == "arrow":
        import pyarrow.parquet

        pyarrow.parquet.write_table(value, path)
    elif format in ("tensor", "tensors"):
        from safetensors.torch import save_file

        tensors = value if format == "tensors" else {"value": value}
        further = list(tensors)
        # Tied weights share memory, which the format does not allow.
        save_file({name: it.detach().cpu().contiguous().clone() for name, it in tensors.items()}, path)
    elif format == "pickle":
        import pickle

        # It is there if the function came from a notebook, whose classes have no module to be found in.
        path.write_bytes(sys.modules.get("cloudpickle", pickle).dumps(value))
    else:
        path.write_bytes(value.encode() if format == "text" else value)
    return [format, place + FILES[format], *further]


def load(folder: Path, key: str | int | None = None) -> Any:
    """The value of any step's result. One that has none is its folder."""
    names = {it.name for it in folder.iterdir()} - {"history.jsonl"}
    if TREE in names:
        tree = json.loads((folder / TREE).read_text("utf-8"))
        items = [it for name, it in tree[1] if name == key] if tree[0] == "dict" and key is not None else []
        value, key = (read(items[0], folder), None) if items else (read(tree, folder), key)
    elif isinstance(key, str) and (folder / key).exists():
        return json.loads((folder / key).read_text("utf-8")) if key.endswith(".json") else folder / key
    elif key is None and names & {"model.json", "dataset.json"}:
        import engine

        return engine.load(folder) if "model.json" in names else engine.Dataset(folder)
    else:
        own = names == {VALUE} or METRICS in names and (key is not None or not any(map(is_prediction, names)))
        value = json.loads((folder / (METRICS if METRICS in names else VALUE)).read_text("utf-8")) if own else folder
    return value if key is None else pick(value, key)


def is_prediction(name: str) -> bool:
    return name.startswith("predictions.")


def pick(value: Any, key: str | int) -> Any:
    """An item, or what a dotted path leads to."""
    if isinstance(value, Path) and (value / str(key)).exists():
        return value / str(key)
    try:
        return value[int(key) if isinstance(value, list | tuple) else key]
    except (LookupError, TypeError, ValueError):
        if isinstance(key, str) and "." in key:
            return pick(pick(value, key.partition(".")[0]), key.partition(".")[2])
        known = f"it has `{'`, `'.join(map(str, list(value)[:30]))}`" if isinstance(value, dict) else None
        raise Refusal(f"the result has no `{key}`", known) from None


def read(tree: Tree, root: Path) -> Any:
    format, content, *further = tree
    if format == "json":
        return content
    if format == "dict":
        return {tuple(name) if type(name) is list else name: read(it, root) for name, it in content}
    if format in ("list", "tuple"):
        return (list if format == "list" else tuple)(read(it, root) for it in content)
    if format in ("set", "frozenset"):
        return (set if format == "set" else frozenset)(read(content, root))
    path = root / content
    if format == "numpy":
        import numpy

        return numpy.load(path)
    if format in ("pandas", "series"):
        import pandas

        frame = pandas.read_parquet(path)
        return frame["value"].rename(further[0]) if format == "series" else frame
    if format == "polars":
        import polars

        return polars.read_parquet(path)
    if format == "arrow":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path)
    if format in ("tensor", "tensors"):
        from safetensors.torch import load_file

        tensors = load_file(path)
        return {name: tensors[name] for name in further} if format == "tensors" else tensors["value"]
    if format == "pickle":
        import pickle

        return pickle.loads(path.read_bytes())
    return path if format == "path" else path.read_bytes().decode() if format == "text" else path.read_bytes()
