"""Importing the user's module, with a record of the source that ran and of the names that were looked up."""

import importlib
import importlib.util
import opcode
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from .replies import Refusal

LIBRARY = os.path.dirname(os.__file__) + os.sep
# What these look up stands in the source, where `slices` finds it.
STATIC = {"IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1", "LOAD_ATTR", "LOAD_METHOD"}
WHOLE = "__dict__"

# The file and the text of each of the user's modules, by name.
compiled: dict[str, tuple[str, bytes]] = {}
# The names that were looked up while they were imported, in ways that their source does not show.
sought: set[tuple[str, str]] = set()


def is_own(file: str) -> bool:
    """Whether it is neither Python's, an installed package's nor the engine's."""
    return "-packages" not in file and not file.startswith(
        (LIBRARY, "<frozen", os.path.dirname(os.path.dirname(__file__)))
    )


def note_sought(module: str, name: str, caller: FrameType) -> None:
    code = caller.f_code
    operation = opcode.opname[code.co_code[caller.f_lasti]]
    is_spelt_out = operation in STATIC and is_own(code.co_filename) and (name, operation) != (WHOLE, "LOAD_ATTR")
    if not is_spelt_out:
        sought.add((module, name))


on_lookup: Callable[[str, str, FrameType], None] | None = None


class Watched(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if on_lookup and (name == WHOLE or not name.startswith("__")):
            caller = sys._getframe(1)
            file = caller.f_code.co_filename
            # `dataclasses` and `typing` resolve annotations there, whose names the source shows.
            is_harmless = file.startswith("<frozen") or file.startswith(LIBRARY) and "-packages" not in file
            if not (is_harmless and (name == WHOLE or caller.f_code.co_name == "_handle_fromlist")):
                on_lookup(super().__getattribute__("__name__"), name, caller)
        return super().__getattribute__(name)


def compile_from_source() -> None:
    """Bytecode goes by a file's size and its time in whole seconds, so it can be that of an earlier text."""
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if not is_own(loader.path) or fullname.partition(".")[0] == "engine":
            return usual(loader, fullname)
        text = loader.get_data(loader.path)
        compiled[fullname] = loader.path, text
        if type(sys.modules.get(fullname)) is ModuleType:
            sys.modules[fullname].__class__ = Watched
        return loader.source_to_code(text, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def import_place(place: str) -> ModuleType:
    """`place` is a dotted name or a file."""
    if not place.endswith(".py"):
        return importlib.import_module(place)
    file = Path(os.path.abspath(place))
    root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
    name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if root != file.parent:
        module = importlib.import_module(name)
        if not os.path.samefile(module.__file__ or "", file):
            raise Refusal(f"another package is called `{name.partition('.')[0]}`", "rename its folder")
        return module
    # Not by the search path, where `code.py` or `tokenize.py` would be Python's own.
    name = name.replace(".", "_") + "_of_the_pipeline" * (name in sys.modules or name in sys.stdlib_module_names)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(place: str) -> ModuleType:
    global on_lookup
    compile_from_source()
    on_lookup = note_sought
    try:
        return import_place(place)
    finally:
        on_lookup = None


def namespace(module: str) -> dict[str, Any]:
    return ModuleType.__getattribute__(sys.modules[module], WHOLE) if module in sys.modules else {}
