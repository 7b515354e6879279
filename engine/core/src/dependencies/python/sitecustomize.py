"""Tells the engine what a Python process imports, reads and starts.

Python imports this when it starts, because its folder is first on PYTHONPATH. Each event is four fields in the
file `trace` beside it: the interpreter, a kind, a subject, and the subject's size and time if it is a file. They
are written at once, so a process that is forked or killed loses none.

It imports nothing that Python has not loaded by then, and runs on versions from 3.6.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
# All that the step has of its own lies here: its inputs, its output and its temporary files.
STAGING = os.path.dirname(os.path.dirname(HERE))
PRIVATE: "tuple[str, ...]" = (STAGING + os.sep, os.path.realpath(STAGING) + os.sep, "/proc/", "/sys/")
EXECUTABLE = sys.executable or ""
CODE = (".py", ".pyc", ".so", ".pyd")
# Of a folder from which more files are read, the whole counts.
MOST_FILES = 64
# These hold all manner of things, and never count whole.
COMMON = (os.path.expanduser("~"), "/tmp", "/var/tmp", "/dev/shm")
# What opens its first argument in compiled code, of which no audit event tells.
READERS = {
    "h5py": ("File.__init__",),
    "polars": tuple(
        f"{way}_{kind}" for way in ("read", "scan") for kind in ("csv", "ipc", "json", "ndjson", "parquet")
    ),
    "pyarrow.csv": ("open_csv", "read_csv"),
    "pyarrow.feather": ("read_feather", "read_table"),
    "pyarrow.json": ("read_json",),
    "pyarrow.dataset": ("dataset",),
    "pyarrow.parquet": ("ParquetDataset.__init__", "ParquetFile.__init__"),
    "safetensors": ("safe_open",),
}
LIBRARY = os.path.dirname(os.__file__) + os.sep

told: "set[tuple[str, str]]" = set()
# The size and the time that each file of code had when it was first read.
first_stamps: "dict[str, str]" = {}
reads_by_folder: "dict[str, int]" = {}
followed: "set[str]" = set()
links_by_target: "dict[str, list[str]]" = {}


def tell(kind: str, subject: str, is_file: bool = False) -> None:
    if (kind, subject) in told:
        return
    stamp = ""
    if is_file:
        try:
            status = os.stat(subject)
            stamp = f"{status.st_size} {status.st_mtime_ns}"
        except (OSError, ValueError):
            pass
    if kind == "code":
        stamp = first_stamps.setdefault(subject, stamp)
    fields = (EXECUTABLE, kind, subject.replace("\0", ""), stamp)
    try:
        # A descriptor that stayed open could be closed by the program, and its number reused.
        trace = os.open(os.path.join(HERE, "trace"), os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
    except (FileNotFoundError, PermissionError):
        return
    try:
        os.write(trace, "".join(field + "\0" for field in fields).encode("utf-8", "replace"))
    finally:
        os.close(trace)
    told.add((kind, subject))


def tell_path(kind: str, path: "Any") -> None:
    try:
        path = os.path.abspath(os.fsdecode(path))
    except (OSError, TypeError):
        return
    tell_absolute(kind, path)
    # A path that was resolved before its use would be another if the link led elsewhere.
    folder = path if links_by_target and kind != "search" and "-packages" not in path else ""
    while folder:
        for link in links_by_target.get(folder, ()):
            tell_absolute(kind, link + path[len(folder) :])
        folder = folder.rpartition(os.sep)[0]


def tell_absolute(kind: str, path: str) -> None:
    if (path + os.sep).startswith(PRIVATE) or (kind, path) in told:
        return
    if kind == "read" and path.endswith(CODE):
        # Bytecode stands for its source, which is told of when it is run.
        if "__pycache__" in path or path.startswith(getattr(sys, "pycache_prefix", None) or "\0"):
            return
        kind = "code"
    elif kind == "read":
        folder = os.path.dirname(path)
        reads_by_folder[folder] = reads_by_folder.get(folder, 0) + 1
        if reads_by_folder[folder] > MOST_FILES and folder not in COMMON:
            kind, path = "tree", folder
    tell(kind, path, is_file=kind in ("read", "named", "code", "list"))


def on_open(path: "Any", _mode: "Any", flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        tell_path("read", path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        tell_path("write", path)


def on_exec(code: "Any") -> None:
    file = getattr(code, "co_filename", "")
    if os.path.isabs(file):
        tell_path("code", file)
    if "-packages" not in file and not file.startswith((LIBRARY, "<frozen")):
        tell_named(code)


def tell_named(constant: "Any") -> None:
    """The files that the user's code spells out. A folder is more often the root of all manner of things."""
    if isinstance(constant, str):
        path = os.path.expanduser(constant) if constant.startswith("~/") else constant
        if os.path.isabs(path) and os.path.isfile(path):
            tell_path("named", path)
    else:
        for inner in constant if isinstance(constant, (tuple, frozenset)) else getattr(constant, "co_consts", ()):
            tell_named(inner)


def on_read(source: "Any", mode: "Any" = None) -> None:
    for path in source if isinstance(source, (list, tuple)) else [source]:
        if isinstance(path, (str, os.PathLike)):
            path = os.path.expanduser(os.fsdecode(path))
            if "*" in path and not os.path.exists(path):
                path = os.path.dirname(path.partition("*")[0])
            if os.path.exists(path) and mode != "w":
                tell_path("tree" if os.path.isdir(path) else "read", path)
            if mode in ("w", "w-", "x", "a", "r+"):
                tell_path("write", path)


def on_readlink(link: "Any") -> None:
    link = os.path.abspath(os.fsdecode(link))
    if link not in followed and not link.startswith(PRIVATE):
        followed.add(link)
        links_by_target.setdefault(os.path.realpath(link), []).append(link)


def on_list(path: "Any") -> None:
    # Searches for modules and their metadata list folders too, and what they look for is told by name.
    caller = sys._getframe(1).f_back
    if not (caller and any(name in caller.f_code.co_filename for name in ("importlib", "pkg_resources"))):
        tell_path("list", "." if path is None else path)


def on_link(target: "Any", link: "Any", *_: "Any") -> None:
    # What is read through the link seems to be the step's own.
    target = os.path.join(os.path.dirname(os.fsdecode(link)), os.fsdecode(target))
    tell_path("tree" if os.path.isdir(target) else "read", target)


def shell_words(line: str) -> "list[str]":
    words, quote = [""], ""
    characters = iter(line)
    for character in characters:
        if character == "\\" and not quote and os.sep == "/":
            words[-1] += next(characters, "")
        elif character in (quote or "'\""):
            quote = "" if quote else character
        elif quote or character not in " \t\n;|&()<>`":
            words[-1] += character
        else:
            words += [character.strip(), ""]
    return [os.path.expanduser(word) for word in words if word]


def tell_arguments(words: "list[str]") -> None:
    for before, word in zip(["", *words], words):
        path = word if os.path.isabs(word) else word.partition("=")[2]
        if before in ("-c", "-lc", "-ec"):
            tell_arguments(shell_words(word))
        elif os.path.isabs(path) and before in (">", "-o", "tee", "touch"):
            tell_path("write", path)
        elif os.path.isabs(path) and os.path.isfile(path):
            tell_path("read", path)
        elif os.path.isabs(path) and "*" in path and os.path.isdir(os.path.dirname(path.partition("*")[0])):
            tell_path("tree", os.path.dirname(path.partition("*")[0]))


def on_start(program: "Any", arguments: "Any", environment: "Any") -> None:
    if isinstance(arguments, (str, bytes)):
        line = os.fsdecode(arguments)
        tell_arguments(shell_words(line)[1:])
    else:
        words = [os.fsdecode(word) for word in arguments]
        line = " ".join(words)
        tell_arguments(words[1:])
    if environment is not None and HERE not in str(environment.get("PYTHONPATH", "")):
        line = "env -i " + line
    tell("command", line)
    if isinstance(program, (str, bytes, os.PathLike)):
        if os.path.isabs(program):
            tell_path("code", program)
        else:
            tell("program", os.fsdecode(program))


HANDLERS: "dict[str, Any]" = {
    "open": on_open,
    "exec": on_exec,
    # Only an extension module comes with its file.
    "import": lambda _name, path, *_: tell_path("code", path),
    "ctypes.dlopen": lambda path: tell_path("code", path) if os.path.isabs(str(path)) else None,
    "os.listdir": on_list,
    "os.scandir": on_list,
    "os.mkdir": lambda path, *_: None if os.path.exists(path) else tell_path("write", path),
    "os.rename": lambda _source, target, *_: tell_path("write", target),
    "os.symlink": on_link,
    "sqlite3.connect": lambda path: tell_path("read", path),
    "os.system": lambda line: on_start(None, line, None),
    "os.exec": on_start,
    "os.posix_spawn": on_start,
    "subprocess.Popen": lambda program, arguments, _folder, environment: on_start(program, arguments, environment),
}


def audit(event: str, arguments: "tuple[Any, ...]") -> None:
    if event in HANDLERS:
        HANDLERS[event](*arguments)


class Watched:
    """Takes the place of a module's function or class. Unlike a function, it does not turn into a method."""

    def __init__(self, module: "Any", name: str, before: "Any") -> None:
        self.__wrapped__, self._name, self._before = getattr(module, name), name, before
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__

    def __call__(self, *arguments: "Any", **named: "Any") -> "Any":
        self._before(arguments, named)
        return self.__wrapped__(*arguments, **named)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__wrapped__, name)

    def __instancecheck__(self, instance: "Any") -> bool:
        return isinstance(instance, self.__wrapped__)

    def __or__(self, other: "Any") -> "Any":
        return self.__wrapped__ | other

    def __reduce__(self) -> str:
        return self._name


def before_reader(arguments: "tuple[Any, ...]", named: "dict[str, Any]") -> None:
    sources = (named[name] for name in ("filename", "name", "source", "input_file", "path_or_paths") if name in named)
    mode = arguments[1] if len(arguments) > 1 else named.get("mode")
    on_read(arguments[0] if arguments else next(sources, None), mode if isinstance(mode, str) else None)


def before_readlink(arguments: "tuple[Any, ...]", named: "dict[str, Any]") -> None:
    if arguments and named.get("dir_fd") is None and os.path.islink(arguments[0]):
        on_readlink(arguments[0])


def watch_reader(module: "Any", reader: str) -> None:
    name, _, method = reader.partition(".")
    if hasattr(module, name) and method:
        original = getattr(getattr(module, name), method)

        def watched(self: "Any", *arguments: "Any", **named: "Any") -> "Any":
            before_reader(arguments, named)
            return original(self, *arguments, **named)

        setattr(getattr(module, name), method, __import__("functools").wraps(original)(watched))
    elif hasattr(module, name):
        setattr(module, name, Watched(module, name, before_reader))


def with_watched_readers(name: str, path: "Any") -> "Any":
    """The spec that the other finders have for a module, which watches its readers once it is loaded."""
    finders = [finder for finder in sys.meta_path if finder is not Witness and hasattr(finder, "find_spec")]
    spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
    # Any other loader may serve further modules.
    if spec is None or getattr(spec.loader, "name", None) != name:
        return None

    def load(module: "Any") -> None:
        del spec.loader.exec_module
        spec.loader.exec_module(module)
        for reader in READERS[name]:
            watch_reader(module, reader)

    spec.loader.exec_module = load
    return spec


class Witness:
    """A finder that has no modules of its own, and hears of every module that is looked for, even in vain."""

    search_path: "list[str]" = []

    tell = staticmethod(tell)

    @staticmethod
    def tell_again(file: str) -> None:
        """For code that has run, and whose events the engine has set aside."""
        tell_path("code", file)

    @staticmethod
    def move_to(folder: str) -> None:
        """For a process that goes on as a step, whose own copy of this file is in `folder`."""
        global HERE, PRIVATE
        os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(HERE, folder)
        staging = os.path.dirname(os.path.dirname(folder))
        HERE, PRIVATE = folder, (staging + os.sep, os.path.realpath(staging) + os.sep, *PRIVATE)
        told.difference_update([it for it in told if it[0] in ("code", "named") and "-packages" not in it[1]])

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, _target: "Any" = None, **_: "Any") -> "Any":
        if sys.path != cls.search_path:
            cls.search_path = list(sys.path)
            for folder in cls.search_path:
                tell_path("search", folder)
        tell("module", name)
        return with_watched_readers(name, path) if name in READERS else None


def start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    tell("library", os.path.dirname(os.__file__))
    for prefix in (sys.prefix, sys.base_prefix):
        tell("prefix", prefix)
    # A `.pth` file may have imported the user's code already.
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and "-packages" not in file and name != __name__:
            tell("module", name)
            tell_path("code", file)
    sys.meta_path.insert(0, Witness)
    readlink: Any = Watched(os, "readlink", before_readlink)
    if os.readlink in os.supports_dir_fd:
        os.supports_dir_fd.add(readlink)
    os.readlink = readlink
    getattr(sys, "addaudithook", lambda _: tell("blind", ""))(audit)

    # This file hides any other of its name, which must still run.
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


start()
