"""Getting a function or a value to a worker: by its name if that can import it, and else as a pickle."""

import functools
import hashlib
import io
import linecache
import marshal
import os
import pickle
import re
import sys
import types
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from . import _native
from ._errors import PipelineError
from ._steps import Item, Step

OTHER = "ENGINE_PYTHON is another version of Python than the one that defined this"
# What makes no difference to what a function or a class does.
INCIDENTAL = {"__firstlineno__", "__static_attributes__", "_abc_impl", "__dict__", "__weakref__", "__slotnames__"}
CACHED: Any = type(functools.cache(len))


@dataclass
class Parcel:
    """A module that holds one value."""

    file: Path
    digest: str
    strings: list[str]


def home_of(value: Any) -> str | None:
    """`package.module:NAME`, if importing that gives it."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    home = sys.modules.get(module) if isinstance(module, str) and module not in ("__main__", "__mp_main__") else None
    return f"{module}:{name}" if getattr(home, "__spec__", None) and getattr(home, name, None) is value else None


class Fingerprint:
    """Hashes what a pickle would hold, but for where code stands, what is shared, and the order of sets."""

    def __init__(self, root: Any) -> None:
        self.root, self.project = getattr(root, "function", root), os.getcwd() + os.sep
        self.numbers: dict[int, tuple[int, Any]] = {}
        self.codes: list[types.CodeType] = []
        self.strings: set[str] = set()

    def of(self, value: Any, shares: bool = False) -> str:
        import cloudpickle

        digest, outer = hashlib.sha256(), self

        class Hasher(cloudpickle.Pickler):
            def persistent_id(self, it: Any) -> Any:
                return outer.stand_in(it)

        hasher = Hasher(types.SimpleNamespace(write=digest.update), 5)
        hasher.fast, numbers = not shares, dict(self.numbers)
        try:
            hasher.dump(value)
        except (RecursionError, ValueError):
            # Only with a record of what it has seen can it get through data that holds itself.
            if shares:
                raise
            self.numbers = numbers
            return self.of(value, True)
        return digest.hexdigest()

    def stand_in(self, value: Any) -> Any:
        if type(value) is str or isinstance(value, PurePath):
            text = str(value)
            if len(text) < 1000 and ("." in text or "/" in text) and len(self.strings) < 1000:
                from ._worker.slices import paths_in

                self.strings.update(it.removeprefix(self.project) for it in paths_in(text))
            is_inside = (text + os.sep).startswith(self.project)
            return (type(value).__name__, text[len(self.project) :]) if is_inside else None
        if type(value) in (set, frozenset):
            return type(value).__name__, sorted(map(self.of, value))
        if isinstance(value, types.CodeType):
            return self.parts_of(value)
        if isinstance(value, Step | Item):
            hint = "pass it as an argument, alone or in lists and in dicts whose keys are strings"
            raise PipelineError(f"a step stands in a global or an object, where it would never be run ({hint})")
        if type(value) is CACHED and not is_importable(value):
            return "cached", value.__wrapped__
        if not isinstance(value, type | types.FunctionType) or is_importable(value):
            return None
        if id(value) in self.numbers:
            return self.numbers[id(value)][0]
        self.numbers[id(value)] = len(self.numbers), value
        if isinstance(value, type):
            members = {name: it for name, it in vars(value).items() if name not in INCIDENTAL}
            return value.__name__, type(value), value.__bases__, members
        names = sorted({name for code in nested(value.__code__) for name in code.co_names})
        # An attribute may be called like a global, which the function does not read.
        used = {
            name: value.__globals__[name] for name in names if name in value.__globals__ and reads(value.__code__, name)
        }
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        is_unread = value is self.root and not {"__doc__", "getdoc"} & set(names)
        code = self.parts_of(value.__code__, value.__doc__ if is_unread else None)
        return code, used, cells, value.__defaults__, value.__kwdefaults__, value.__annotations__, vars(value)

    def parts_of(self, code: types.CodeType, docstring: str | None = None) -> Any:
        import dis

        self.codes.append(code)
        # By their values, since a constant's position moves with the docstring.
        steps = [
            (it.opname, code.co_consts[it.arg or 0] if it.opcode in dis.hasconst else it.argval)
            for it in dis.get_instructions(code)
            if it.opname != "NOP"
        ]
        described = code.co_consts[:1] if docstring is None and code.co_consts[:1] != (None,) else ()
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & 0x3FF
        return code.co_name, steps, described, counts, code.co_varnames, getattr(code, "co_exceptiontable", b"")


def is_importable(value: Any) -> bool:
    if value.__module__ in ("__main__", "__mp_main__", None):
        return False
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value or value.__module__ == "builtins"


def nested(code: types.CodeType) -> list[types.CodeType]:
    return [code, *(inner for it in code.co_consts if isinstance(it, types.CodeType) for inner in nested(it))]


def reads(code: types.CodeType, name: str) -> bool:
    import dis

    steps = (it for inner in nested(code) for it in dis.get_instructions(inner))
    return any(it.argval == name and ("GLOBAL" in it.opname or it.opname == "LOAD_NAME") for it in steps)


def sources_of(codes: list[types.CodeType]) -> dict[str, list[str]]:
    """The lines of these in a notebook's cells, for tracebacks. A cell's other lines could hold a secret."""
    sources: dict[str, list[str]] = {}
    for code in (it for it in codes if not os.path.exists(it.co_filename)):
        lines = linecache.getlines(code.co_filename)
        kept = sources.setdefault(code.co_filename, ["\n"] * len(lines))
        for *_, line in code.co_lines():
            if line and line <= len(lines):
                kept[line - 1] = lines[line - 1]
    return sources


def written_defaults(function: Any) -> list[str]:
    """Those that are strings and stand in its source. Any other could be a secret."""
    import inspect

    try:
        source, parameters = inspect.getsource(function), inspect.signature(function).parameters.values()
    except (OSError, TypeError, ValueError):
        return []
    return [it.default for it in parameters if isinstance(it.default, str) and it.default in source]


def pickled(value: Any) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, it: Any) -> Any:
            if type(it) is CACHED and not is_importable(it):
                return functools.lru_cache if it.cache_info().maxsize else functools.cache, (it.__wrapped__,)
            # cloudpickle would drop the file's name, which a traceback needs.
            is_code = isinstance(it, types.CodeType)
            return (marshal.loads, (marshal.dumps(it),)) if is_code else super().reducer_override(it)

    written = io.BytesIO()
    Pickler(written).dump(value)
    return written.getvalue()


def ship(value: Any, name: str, workspace: _native.Workspace, for_tracebacks: bool = True) -> Parcel:
    """Writes a module in which `name` is `value`. Unless it is `for_tracebacks`, moved lines give the same file."""
    import base64

    fingerprint = Fingerprint(value)
    try:
        # Of a step's options, those that matter count by themselves.
        digest = fingerprint.of(fingerprint.root)
        places = [
            (it.co_filename, it.co_firstlineno, list(it.co_lines())) for it in fingerprint.codes if for_tracebacks
        ]
        key = repr((digest, name, os.getcwd(), sys.version, places, getattr(value, "options", None)))
        file = workspace.inbox(key) / f"{name}_in_memory.py"
        if not file.exists():
            strings = sorted(fingerprint.strings)
            names = {name for code in fingerprint.codes for name in code.co_names}
            cells = {cell: (0, None, lines, cell) for cell, lines in sources_of(fingerprint.codes).items()}
            text = (
                "import base64, linecache, pickle, sys\n"
                f"assert sys.version_info[:2] == {sys.version_info[:2]}, {OTHER!r}\n"
                f"__engine_digest__ = {digest!r}\n"
                f"__engine_names__ = {sorted(names)!r}\n__engine_strings__ = {strings!r}\n"
                f"__engine_defaults__ = {written_defaults(fingerprint.root)!r}\n"
                f"linecache.cache.update({cells!r})\n"
                f"{name} = pickle.loads(base64.b64decode({base64.b64encode(pickled(value))!r}))\n"
            )
            write_new(file, text.encode())
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        hint = "make such a thing inside the function, or move the function into a module"
        raise PipelineError(f"cannot send `{getattr(value, '__name__', name)}` to a worker: {error} ({hint})") from None
    return Parcel(file, digest, sorted(fingerprint.strings))


def address_of(value: Any, workspace: _native.Workspace, for_tracebacks: bool = True) -> str:
    name = re.sub(r"\W", "_", getattr(value, "__name__", "value"))
    return home_of(value) or f"{ship(value, name, workspace, for_tracebacks).file}:{name}"


def write_new(file: Path, content: bytes) -> None:
    """Only its owner can read it, since a function's globals may hold a key."""
    import tempfile

    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as unfinished:
        unfinished.write(content)
    os.replace(unfinished.name, file)
