"""Finding and calling what a pipeline names."""

import difflib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

from .failures import Refusal


def find(source: dict[str, Any]) -> Callable[..., Any]:
    """`source` has the `module`'s dotted name, the `file` if the user wrote one, and the `name` in it."""
    module, file = source["module"], source["file"]
    if file and "." not in module:
        # Not by the search path, where `code.py` or `tokenize.py` would be Python's own.
        module = f"{module}_of_the_pipeline" if module in sys.modules else module
        spec = importlib.util.spec_from_file_location(module, file)
        assert spec and spec.loader
        found = sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(found)
    else:
        found = importlib.import_module(module)
    for name in source["name"].split("."):
        if not hasattr(found, name):
            near = difflib.get_close_matches(name, dir(found), 1)
            raise Refusal(f"`{source['module']}` has no `{name}`", f"did you mean `{near[0]}`?" if near else None)
        found = getattr(found, name)
    if not callable(found):
        raise Refusal(f"`{source['name']}` is a {type(found).__name__}", "name a class or a function")
    return found


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        return {}


def place_of(function: Any) -> list[tuple[str, int]]:
    code = getattr(inspect.unwrap(function.__init__ if inspect.isclass(function) else function), "__code__", None)
    return [(code.co_filename, code.co_firstlineno)] if code else []


def with_facts(value: Any, facts: dict[str, Any]) -> Any:
    """Puts each fact where `"$NAME"` stands."""
    if isinstance(value, dict):
        return {name: with_facts(inner, facts) for name, inner in value.items()}
    if isinstance(value, list):
        return [with_facts(inner, facts) for inner in value]
    if not (isinstance(value, str) and value.startswith("$") and value[1:].isidentifier() and value.islower()):
        return value
    if value[1:] not in facts:
        raise Refusal(f"the data has no `{value}`", "it has `$" + "`, `$".join(facts) + "`")
    return facts[value[1:]]


def construct(function: Callable[..., Any], args: dict[str, Any], facts: dict[str, Any]) -> Any:
    asked = {name: facts[name] for name in parameters_of(function) if name in facts}
    args = asked | with_facts(args, facts)
    try:
        inspect.signature(function).bind(**args)
    except TypeError as error:
        hint = "set `args`; parameters of these names are filled in from the data: `" + "`, `".join(facts) + "`"
        raise Refusal(f"cannot call `{function.__name__}`: {error}", hint) from None
    except ValueError:
        pass
    return function(**args)
