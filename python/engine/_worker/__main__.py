"""`python -m WORKER MODE`. The engine writes a JSON request on each line of standard input."""

import importlib
import json
import os
import sys


def main() -> None:
    # The user's code must not eat requests, nor parse our arguments.
    requests, mode = os.fdopen(os.dup(0), "rb"), sys.argv.pop()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    importlib.import_module(f".{mode}", __package__).serve(map(json.loads, requests))


main()
