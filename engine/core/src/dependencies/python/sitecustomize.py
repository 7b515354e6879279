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
PRIVATE = (STAGING + os.sep, os.path.realpath(STAGING) + os.sep, "/proc/", "/sys/")
EXECUTABLE = sys.executable or ""
CODE = (".py", ".pyc", ".so", ".pyd")
# Of a folder from which more files are read, the whole counts.
MOST_FILES = 64
# These hold all manner of things, and never count whole.
COMMON = (os.path.expanduser("~"), "/tmp", "/var/tmp", "/dev/shm")

told: "set[tuple[str, str]]" = set()
reads_by_folder: "dict[str, int]" = {}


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
    tell(kind, path, is_file=kind in ("read", "code", "list"))


def on_open(path: "Any", _mode: "Any", flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        tell_path("read", path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        tell_path("write", path)


def on_exec(code: "Any") -> None:
    if os.path.isabs(getattr(code, "co_filename", "")):
        tell_path("code", code.co_filename)


def on_list(path: "Any") -> None:
    # Searches for modules and their metadata list folders too, and what they look for is told by name.
    caller = sys._getframe(1).f_back
    if not (caller and any(name in caller.f_code.co_filename for name in ("importlib", "pkg_resources"))):
        tell_path("list", "." if path is None else path)


def on_link(target: "Any", link: "Any", *_: "Any") -> None:
    # What is read through the link seems to be the step's own.
    target = os.path.join(os.path.dirname(os.fsdecode(link)), os.fsdecode(target))
    tell_path("tree" if os.path.isdir(target) else "read", target)


def on_start(program: "Any", arguments: "Any", environment: "Any") -> None:
    is_line = isinstance(arguments, (str, bytes))
    words = os.fsdecode(arguments).split(" ") if is_line else [os.fsdecode(word) for word in arguments]
    for before, word in zip(words, words[1:]):
        if os.path.isabs(word) and os.path.isfile(word):
            tell_path("write" if before in (">", ">>", "-o") else "read", word)
    line = " ".join(words)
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


class Witness:
    """A finder that finds nothing, and so hears of every module that is looked for, even in vain."""

    search_path: "list[str]" = []

    @classmethod
    def find_spec(cls, name: str, _path: "Any" = None, _target: "Any" = None, **_: "Any") -> None:
        if sys.path != cls.search_path:
            cls.search_path = list(sys.path)
            for folder in cls.search_path:
                tell_path("search", folder)
        tell("module", name)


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
