"""The part of the user's modules that a function depends on.

Each top-level statement counts, unless it only defines names that nothing which counts mentions. Names are compared
as words, whatever their module and scope, which errs towards counting.
"""

import abc
import ast
import copy
import hashlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import sources

Function = ast.FunctionDef | ast.AsyncFunctionDef
# With one of these, code can reach any name of its module.
REFLECTION = {"globals", "eval", "exec", "locals", "__globals__", "f_globals"}
# These register nothing anywhere.
PLAIN_DECORATORS = {"cache", "lru_cache", "contextmanager", "dataclass", "no_grad", "inference_mode"}
LONGEST_PATH = 1000


@dataclass
class Statement:
    module: str
    text: str
    # If there are any, it does nothing but define these.
    defines: set[str]
    mentions: set[str]
    strings: set[str]


@dataclass
class Slice:
    statements: list[Statement]
    # For each module, the names that were left out.
    dropped: dict[str, set[str]] = field(default_factory=dict)

    def sources(self) -> dict[str, str]:
        texts = defaultdict(list)
        for it in self.statements:
            texts[it.module].append(it.text + "\n")
        return {module: "".join(lines) for module, lines in sorted(texts.items())}

    def digest(self) -> str:
        return hashlib.sha256(repr(self.sources()).encode()).hexdigest()


def last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def options_of(value: Any) -> dict[str, Any] | None:
    """What `engine.step` was given, if it made this value."""
    return value.options if type(value).__name__ == "StepFunction" else None


def learns_its_name(member: Any) -> bool:
    return hasattr(type(member), "__set_name__") and type(member).__module__ not in ("builtins", "functools")


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    first = body[0] if body else None
    has_one = (
        isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant) and isinstance(first.value.value, str)
    )
    return body[has_one:]


class Program:
    """The statements of all the user's modules that are loaded."""

    def __init__(self) -> None:
        trees = {name: ast.parse(text) for name, (_, text) in sorted(sources.compiled.items()) if name in sys.modules}
        nodes = [node for tree in trees.values() for node in ast.walk(tree)]
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        # A library that is handed a function may read its docstring, as those for language models' tools do.
        self.passed = {
            last_name(it) for it in nodes if isinstance(it, ast.Name | ast.Attribute) and id(it) not in called
        }
        self.words = {last_name(it) for it in nodes if isinstance(it, ast.Name | ast.Attribute)}
        self.reads_docstrings = bool({"__doc__", "getdoc"} & self.words)
        self.modules = set(trees)
        self.statements = [it for name, tree in trees.items() for it in self.statements_of(name, tree)]
        self.definers = defaultdict(list)
        for position, statement in enumerate(self.statements):
            for name in statement.defines:
                self.definers[name].append(position)

    def statements_of(self, module: str, tree: ast.Module) -> Iterator[Statement]:
        body = tree.body if self.reads_docstrings else without_docstring(tree.body)
        for written in body:
            for node in self.split(module, written):
                defines = self.defined_by(module, node)
                mentions, strings = mentions_in(node)
                is_special = any(name.startswith("__") for name in defines)
                yield Statement(module, ast.unparse(node), set() if is_special else defines, mentions, strings)

    def split(self, module: str, node: ast.stmt) -> Iterable[ast.stmt]:
        """What counts of a statement, in parts that can be left out one by one."""
        if isinstance(node, ast.If) and is_main_guard(node):
            return node.orelse
        if isinstance(node, ast.ImportFrom) and self.is_own_import(node):
            return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
        if isinstance(node, Function):
            node, is_step = copy.copy(node), options_of(sources.namespace(module).get(node.name)) is not None
            # Those of its options that matter count by their values.
            if (
                is_step
                and node.decorator_list
                and last_name(node.decorator_list[0]) == "step"
                and "options" not in self.words
            ):
                node.decorator_list = node.decorator_list[1:]
            if not node.decorator_list and not self.reads_docstrings and (is_step or node.name not in self.passed):
                node.body = without_docstring(node.body) or [ast.Pass()]
        return [node]

    @staticmethod
    def is_own_import(node: ast.ImportFrom) -> bool:
        return node.level > 0 or node.module in sources.compiled

    def defined_by(self, module: str, node: ast.stmt) -> set[str]:
        if isinstance(node, ast.ImportFrom) and self.is_own_import(node):
            return {it.asname or it.name for it in node.names} - {"*"}
        if isinstance(node, Function) and self.is_inert(module, node):
            return {node.name}
        if isinstance(node, ast.ClassDef) and self.is_inert(module, node) and "__subclasses__" not in self.words:
            made: Any = sources.namespace(module).get(node.name)
            is_plain = type(made) in (type, abc.ABCMeta) and not any(map(learns_its_name, vars(made).values()))
            if is_plain and not any("__init_subclass__" in vars(base) for base in inspect.getmro(made)[1:-1]):
                return {node.name}
        if isinstance(node, ast.Assign | ast.AnnAssign) and self.is_inert(module, node):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [it for target in targets for it in getattr(target, "elts", [target])]
            if all(isinstance(it, ast.Name) for it in names):
                return {last_name(it) for it in names}
        return set()

    def is_inert(self, module: str, node: ast.AST) -> bool:
        """Whether running it calls nothing that could change anything else."""
        inner = list(ast.iter_child_nodes(node))
        if isinstance(node, Function | ast.ClassDef):
            plain = PLAIN_DECORATORS | {"property", "staticmethod", "classmethod"}
            if not {last_name(it) for it in node.decorator_list} <= plain:
                return False
            inner = [node.args] if isinstance(node, Function) else [*node.bases, *node.keywords, *node.body]
        elif isinstance(node, ast.Lambda):
            inner = [node.args]
        elif isinstance(node, ast.Call):
            # Calling a step only describes it.
            is_step = options_of(sources.namespace(module).get(last_name(node))) is not None
            if not is_step and ast.unparse(node.func) not in ("engine.Step", "Path", "pathlib.Path", "re.compile"):
                return False
        elif isinstance(node, ast.Name) and isinstance(sources.namespace(module).get(node.id), dict):
            # Looking into a `defaultdict` fills it.
            return not hasattr(sources.namespace(module)[node.id], "__missing__")
        elif (
            isinstance(node, ast.NamedExpr | ast.AugAssign | ast.Delete | ast.Starred | ast.comprehension)
            or isinstance(node, ast.Attribute | ast.Subscript)
            and not isinstance(node.ctx, ast.Load)
        ):
            return False
        return all(self.is_inert(module, it) for it in inner)

    def slice(self, roots: Iterable[str]) -> Slice:
        whole = {module for module, name in sources.sought if name == sources.WHOLE}
        names = [*roots, *(name for _, name in sources.sought)]
        pending = [at for at, it in enumerate(self.statements) if not it.defines or it.module in whole]
        kept, seen = set[int](), set[str]()
        while pending or names:
            for name in set(names) - seen:
                seen.add(name)
                pending += self.definers.get(name, ())
            names = []
            for position in set(pending) - kept:
                kept.add(position)
                names += self.statements[position].mentions
            reflecting = {self.statements[at].module for at in pending if self.statements[at].mentions & {"*"}} - whole
            whole |= reflecting
            pending = [at for at, it in enumerate(self.statements) if it.module in reflecting] if reflecting else []
        found = Slice([self.statements[at] for at in sorted(kept)])
        for position, statement in enumerate(self.statements):
            if position not in kept:
                found.dropped.setdefault(statement.module, set()).update(statement.defines)
        return found


def mentions_in(node: ast.stmt) -> tuple[set[str], set[str]]:
    """The names, with `*` if it may reach any, and the strings that could be paths."""
    names, strings = set[str](), set[str]()
    for it in ast.walk(node):
        if isinstance(it, ast.Name | ast.Attribute):
            names.add(last_name(it))
            # `model.eval()` is no `eval`.
            if last_name(it) in REFLECTION and (isinstance(it, ast.Name) or "globals" in it.attr):
                names.add("*")
        elif isinstance(it, ast.Call) and last_name(it) == "vars" and not it.args:
            names.add("*")
        elif isinstance(it, ast.Call) and last_name(it) in ("query", "eval"):
            # pandas looks up what follows an `@` in the text.
            texts = [*it.args[:1], *(each.value for each in it.keywords if each.arg == "expr")]
            names.update("*" for text in texts if not isinstance(text, ast.Constant))
        elif isinstance(it, ast.alias):
            names.update(it.name.split(".") if it.name != "*" else ())
        elif isinstance(it, ast.Constant) and isinstance(it.value, str):
            # As in `frame.query("x > @LIMIT")`, or a quoted annotation.
            names.update(re.findall(r"[^\W\d]\w*", it.value))
            strings.update(paths_in(it.value))
    return names, strings


def paths_in(text: str) -> list[str]:
    """The text if it could name a file, and what it quotes, as SQL does."""
    pieces = [text, *re.findall(r"'([^'\n]+)'", text)]
    return [it for it in pieces if len(it) < LONGEST_PATH and re.search(r"\w\.\w|\w/", it) and it.isprintable()]
