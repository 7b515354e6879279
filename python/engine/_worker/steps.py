"""Serving one module: describing its functions, and running them as steps."""

import ast
import inspect
import logging
import os
import pkgutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

from . import forking, preparation, signatures, slices, sources, values, variables
from .replies import Refusal, end_request, reply

Request = dict[str, Any]


def hook() -> Any:
    """What tells the engine which files and modules are used."""
    return next(finder for finder in sys.meta_path if hasattr(finder, "tell_again"))


class Worker:
    def load(self, request: Request) -> list[tuple[str, str]]:
        """Returns the modules that count through slices, with their files."""
        variables.lend(request["variables"], partial(hook().tell, "variable"))
        files = forking.before_import()
        self.module = sources.load(request["place"])
        self.can_fork = forking.can_fork(files)
        self.members, self.place = vars(self.module), request["place"]
        return [(name, file) for name, (file, _) in sources.compiled.items() if name in sys.modules]

    @cached_property
    def program(self) -> slices.Program:
        return slices.Program()

    def slice_of(self, name: str) -> slices.Slice:
        return self.program.slice([name, *self.members.get("__engine_names__", ())])

    @staticmethod
    def is_parcel(module: str) -> bool:
        return "__engine_digest__" in sources.namespace(module)

    def code_of(self, found: slices.Slice) -> str:
        """A module that only holds a pickle says what that counts as."""
        if not self.is_parcel(self.module.__name__):
            return found.digest()
        others = [it for it in found.statements if it.module != self.module.__name__]
        return slices.Slice(
            [*others, slices.Statement("", self.members["__engine_digest__"], set(), set(), set())]
        ).digest()

    def describe(self, _: Request) -> dict[str, Any]:
        functions = {}
        for name, value in list(self.members.items()):
            options = slices.options_of(value)
            is_function = options is not None or callable(value) and not inspect.ismodule(value)
            try:
                own = signatures.describe(unwrapped(value), bool(options and options["bind"])) if is_function else None
            except (TypeError, ValueError):
                continue
            if own:
                found = self.slice_of(name)
                own_strings = (it.strings for it in found.statements if not self.is_parcel(it.module))
                strings = sorted(set(self.members.get("__engine_strings__", ())).union(*own_strings))
                functions[name] = own | {"code": self.code_of(found), "strings": strings, "options": options or {}}
                home = str(getattr(value, "__module__", ""))
                functions[name]["origin"] = (
                    f"{home}.{getattr(value, '__qualname__', name)}",
                    home == self.module.__name__,
                )
        folders = self.members.get("__path__", [])
        inner = [it.name for it in pkgutil.iter_modules(folders) if it.name != "__main__"]
        return {"place": self.counted_place(), "functions": functions, "submodules": inner}

    def counted_place(self) -> str:
        """Like files in two folders may read other neighbours. Where the project lies does not count."""
        file = Path(self.members.get("__file__") or "/")
        if self.is_parcel(self.module.__name__):
            return "__main__"
        is_near = self.place.endswith(".py") or file.is_relative_to(Path.cwd()) and sources.is_own(str(file))
        return Path(os.path.relpath(file)).as_posix() if is_near else self.module.__name__

    def run(self, request: Request) -> None:
        found = self.slice_of(request["name"])
        work = partial(reply, request, partial(self.call, request, found))
        if not (self.can_fork and request["may_fork"]):
            work()
            sys.exit()
        if (status := forking.in_copy(work)) or not os.path.exists(request["reply"]):
            reply(request, partial(refuse_ending, status))

    def call(self, request: Request, found: slices.Slice) -> None:
        if request["name"] not in self.members or self.code_of(found) != request["code"]:
            raise Refusal("its code changed since the run began", "run the pipeline again")
        enter(request)
        count_lookups({module: found.dropped.get(module, set()) for module in self.program.modules})
        function, output = unwrapped(self.members[request["name"]]), Path(os.environ["ENGINE_OUTPUT"])
        parameters = signatures.parameters_of(function)
        args = {name: self.argument(name, it, parameters) for name, it in request["args"].items()}
        kept = request["keep"] and preparation.Keeper(args, request["keep"])
        if request["bind"]:
            args = {next(iter(parameters)): bound_step(request["name"])} | args
        value = invoke(function, parameters, args)
        values.save(value, output, request["format"])
        if kept:
            lazy = {name: ast.unparse(ast.parse(text)) for name, (_, text) in sources.compiled.items()}
            texts = {
                name: text if name not in self.program.modules else found.sources().get(name, "")
                for name, text in lazy.items()
            }
            kept.write(output, texts, (self.module.__name__, request["name"]), value)

    def argument(self, name: str, tree: values.Tree, parameters: dict[str, inspect.Parameter]) -> Any:
        annotation = parameters[name].annotation if name in parameters else Any
        wants_path = any(map(signatures.is_path, signatures.choices_in(annotation)))
        try:
            return signatures.convert(decode(tree, wants_path), annotation)
        except Refusal as refusal:
            raise Refusal(f"`{name}`: {refusal.problem}", refusal.hint) from None


def unwrapped(value: Any) -> Callable[..., Any]:
    return value if slices.options_of(value) is None else value.function


def invoke(function: Callable[..., Any], parameters: dict[str, inspect.Parameter], args: dict[str, Any]) -> Any:
    first = [args.pop(name, it.default) for name, it in parameters.items() if it.kind is it.POSITIONAL_ONLY]
    return function(*first, **args)


def decode(tree: values.Tree, wants_path: bool) -> Any:
    kind, content, *further = tree
    if kind == "list":
        return [decode(it, False) for it in content]
    if kind == "dict":
        return {name: decode(it, False) for name, it in content}
    if kind == "literal":
        return ast.literal_eval(content)
    if kind == "object":
        scope: dict[str, Any] = {}
        exec(Path(content).read_text("utf-8"), scope)
        return scope["value"]
    if kind == "result":
        folder, key = Path(content), further[0]
        if wants_path and not (folder / values.TREE).exists() and not (folder / values.VALUE).exists():
            return folder / str(key or "")
        value = values.load(folder, key)
        return folder / str(key or "") if wants_path and not isinstance(value, Path | str) else value
    return content


def enter(request: Request) -> None:
    """Turns the process into one step's."""

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    os.environ.update(request["variables"])
    hook().move_to(request["trace"])
    tempfile.tempdir = None
    signal.signal(signal.SIGTERM, interrupt)
    if hasattr(os, "register_at_fork"):
        # `multiprocessing` ends its processes with this signal.
        os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))


def count_lookups(dropped: dict[str, set[str]]) -> None:
    """If the step looks for what is not in its slice, as through `getattr` or a pickle, the whole file counts."""

    def on_lookup(module: str, name: str, _: FrameType) -> None:
        if module in dropped and (name in dropped[module] or name not in sources.namespace(module)):
            # What it found may lead to any of the others.
            dropped.clear()
            for file, _text in list(sources.compiled.values()):
                hook().tell_again(file)

    sources.on_lookup = on_lookup


def bound_step(name: str) -> SimpleNamespace:
    """What Tango gives a function as `self`."""
    logger = logging.getLogger(name)
    logger.setLevel(logging.INFO)
    logging.basicConfig(format="%(message)s")
    return SimpleNamespace(name=name, logger=logger, work_dir=Path(os.environ["ENGINE_CHECKPOINTS"]))


def refuse_ending(status: int) -> None:
    if status >= 0:
        raise Refusal(f"its process ended with status {status} before the function returned")
    hint = "the system may have run out of memory" if -status == signal.SIGKILL else None
    raise Refusal(f"its process was ended by {signal.Signals(-status).name}", hint)


def serve(requests: Iterable[Request]) -> None:
    worker = Worker()
    for request in requests:
        if request["kind"] == "run":
            worker.run(request)
        else:
            reply(request, partial(getattr(worker, request["kind"]), request))
        end_request()
