"""Environment variables. A worker has few of its own, so that no change to another can go unnoticed."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from . import sources

# They say where things are, and what is found there counts by itself.
PLACES = r"HOME|USERPROFILE|PATH|\w+_VISIBLE_DEVICES"
RELAYS = ("os", "collections.abc", "posixpath", "ntpath", __name__)


def is_asked_by_user() -> bool:
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__") in RELAYS:
        caller = caller.f_back
    return sources.is_own(caller.f_code.co_filename)


def lend(outer: dict[str, str], tell: Callable[[str], None]) -> None:
    """Gives the user's own code each variable that it asks for by name, and tells the engine to count it."""
    kind: Any = type(os.environ)
    own, usual_get = dict(os.environ), kind.__getitem__

    def borrow(name: str) -> None:
        try:
            value = usual_get(os.environ, name)
        except KeyError:
            tell(name)
            if name in outer and name not in own:
                os.environ[name] = own[name] = outer[name]
        else:
            if value == outer.get(name) and not re.fullmatch(PLACES, name):
                tell(name)

    def watched(usual: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def method(environment: Any, name: str) -> Any:
            if environment is os.environ and is_asked_by_user():
                borrow(name)
            return usual(environment, name)

        return method

    kind.__getitem__, kind.__delitem__ = watched(usual_get), watched(kind.__delitem__)
