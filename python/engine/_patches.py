"""What a notebook or a script has set in an imported module. A worker reads the module's file, and would miss it."""

import ast
import linecache
import re
import sys
from types import FunctionType, ModuleType
from typing import Any

from ._errors import PipelineError
from ._shipping import nested
from ._worker.sources import is_own

ASSIGNMENT = re.compile(r"(?:^|;)\s*(\w+)\.(\w+)(?:\.\w+|\[.*?\])*\s*[-+*/|]?=(?!=)", re.MULTILINE)


def refuse_patches(codes: list[Any]) -> None:
    """`codes` are the functions and classes that a pipeline names."""
    main = vars(sys.modules["__main__"])
    texts = linecache.getlines(main["__file__"]) if "__file__" in main else main.get("_ih", ())
    for holder, name in ASSIGNMENT.findall("\n".join(texts)) if codes else ():
        module = main.get(holder)
        if is_own_module(module) and not is_as_written(module, name) and any(it is module for it in reached(codes)):
            hint = "pass the value as an argument, or change the file"
            raise PipelineError(f"`{holder}.{name}` is set here, but steps read `{holder}` from its file ({hint})")


def is_own_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and is_own(vars(value).get("__file__") or "<frozen")


def is_as_written(module: Any, name: str) -> bool:
    """As it is before the assignment has run, and after a reload."""
    with open(module.__file__, "rb") as file:
        statements = ast.parse(file.read()).body
    for node in (it for it in reversed(statements) if isinstance(it, ast.Assign | ast.AnnAssign)):
        if name in map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target]):
            try:
                return repr(ast.literal_eval(node.value or "")) == repr(vars(module).get(name))
            except (ValueError, SyntaxError):
                return False
    return name not in vars(module)


def reached(codes: list[Any]) -> list[Any]:
    """The functions, classes and modules of the user that these lead to."""
    pending, seen = list(codes), dict[int, Any]()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if is_own_module(value):
            pending += vars(value).values()
        elif callable(value) and (home := getattr(value, "__module__", None)) != "__main__":
            pending.append(sys.modules.get(str(home)))
        elif isinstance(value, FunctionType):
            pending += (value.__globals__.get(name) for code in nested(value.__code__) for name in code.co_names)
        elif callable(value):
            pending += getattr(value, "__dict__", {}).values()
    return list(seen.values())
