"""Calling the methods of a watch-only callback with what training reports."""

import importlib
import os
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

from . import sources
from .replies import Refusal, end_request, print_traceback, reply

METHODS = ("on_start", "on_log", "on_histograms", "on_validation", "on_end")


def build(request: dict[str, Any]) -> Any:
    if request["place"] is None:
        return importlib.import_module(".weights_and_biases", __package__).Callback(**request["args"])
    sys.path.insert(0, os.getcwd())
    found = getattr(sources.import_place(request["place"]), request["name"])
    made = found(**request["args"]) if isinstance(found, type) else found
    if not any(hasattr(made, name) for name in METHODS):
        if not callable(made) or isinstance(found, type):
            raise Refusal(f"`{request['name']}` has none of the methods `{'`, `'.join(METHODS)}`")
        return type(
            "Function", (), dict.fromkeys(("on_log", "on_validation"), staticmethod(partial(made, **request["args"])))
        )
    return made


def serve(requests: Iterable[dict[str, Any]]) -> None:
    started: list[Any] = []

    def start(request: dict[str, Any]) -> list[str]:
        callback = build(request)
        getattr(callback, "on_start", lambda _: None)(request["run"])
        started.append(callback)
        return [name for name in METHODS if hasattr(callback, name)]

    for request in requests:
        if "reply" in request:
            reply(request, partial(start, request))
            end_request()
        elif started and hasattr(started[0], request["method"]):
            try:
                getattr(started[0], request["method"])(*request["args"])
            except Exception as error:
                # A model is worth more than news of it.
                print_traceback(error)
                print("the callback has failed, and training goes on without it")
                started.clear()
