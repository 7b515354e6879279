"""Environment variables. A worker has few of its own, so that no change to another can go unnoticed."""

import os
import sys
from collections.abc import Callable
from typing import Any

from . import sources


def lend(outer: dict[str, str], tell: Callable[[str], None]) -> None:
    """Gives the user's own code each variable that it asks for by name, and tells the engine to count it."""
    kind: Any = type(os.environ)
    usual = kind.__getitem__

    def get(environment: Any, name: str) -> str:
        try:
            return usual(environment, name)
        except KeyError:
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in (
                "os",
                "collections.abc",
                "posixpath",
                "ntpath",
            ):
                caller = caller.f_back
            if environment is not os.environ or not sources.is_own(caller.f_code.co_filename):
                raise
            tell(name)
            if name in outer:
                return outer[name]
            raise

    kind.__getitem__ = get
