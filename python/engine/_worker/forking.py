"""Running each step in a copy of the process that has imported its module."""

import atexit
import gc
import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from . import sources

TASKS, DESCRIPTORS = Path("/proc/self/task"), Path("/proc/self/fd")
# A seed that is larger came from the system, and not from the user.
LARGEST_SEED = 2**32

drawn_ahead: float | None = None


def open_files() -> set[str]:
    return {it.name for it in DESCRIPTORS.glob("*") if it.is_file() or it.is_socket()}


def before_import() -> set[str]:
    """Returns the open files. Seeding `random` clears the number that is drawn ahead here, which shows that it was."""
    global drawn_ahead
    random.gauss(0, 1)
    drawn_ahead = random.getstate()[2]
    return open_files()


def can_fork(files_before: set[str]) -> bool:
    """A copy has no other threads, and would share files and random numbers with the other copies."""
    if not TASKS.is_dir() or open_files() - files_before:
        return False
    # jemalloc, which Arrow brings, starts its own again.
    threads = [it for it in TASKS.iterdir() if not (it / "comm").read_text().startswith("jemalloc")]
    return len(threads) == 1 and not holds_generator()


def holds_generator() -> bool:
    """Whether the user's modules lead to a random number generator other than those that `draw_afresh` knows."""
    numpy = sys.modules.get("numpy.random")
    seen = {id(random.random.__self__), id(numpy and numpy.mtrand._rand)}  # type: ignore[attr-defined]
    pending = [value for module in sources.compiled for value in sources.namespace(module).values()]
    own = {"__main__", *sources.compiled}
    while pending:
        value = pending.pop()
        kind = type(value)
        is_module = issubclass(kind, ModuleType) or kind is dict and "__spec__" in value
        if id(value) in seen or is_module or issubclass(kind, type) and value.__module__ not in own:
            continue
        if kind.__name__ in ("Generator", "RandomState", "Random"):
            return True
        seen.add(id(value))
        pending += filter(gc.is_tracked, gc.get_referents(value))
    return False


def draw_afresh() -> None:
    """Generators that the module has not seeded would give each step the same numbers."""
    if (numpy := sys.modules.get("numpy.random")) and numpy.mtrand._rand._bit_generator._seed_seq is not None:
        numpy.seed()
    if (torch := sys.modules.get("torch")) and torch.initial_seed() > LARGEST_SEED:
        torch.seed()


def in_copy(work: Callable[[], None]) -> int:
    """Returns the copy's exit status, which is negative for a signal."""
    state = random.getstate()
    usual = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGTERM, usual)
            # Python seeds it anew in each copy.
            if state[2] != drawn_ahead:
                random.setstate(state)
            draw_afresh()
            work()
            # Taking the modules apart is slow, and nothing needs it.
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            sys.stdout.flush()
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    # What it left in the background could still write into the result.
    os.killpg(0, signal.SIGTERM)
    signal.signal(signal.SIGTERM, usual)
    return status
