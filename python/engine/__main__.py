"""The `engine` command."""

import _signal  # `signal` imports `enum`, which takes as long as a cached run.
import os
import sys

from . import _native


def main() -> None:
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    # XLA's plugins print only their errors.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ["ENGINE_PYTHON"] = os.environ.get("ENGINE_PYTHON") or sys.executable
    # Not `-m`, which would find an `engine.py` of the user's first.
    home = os.path.dirname(os.path.dirname(__file__))
    again = f"import sys; sys.path[0] = {home!r}; import engine.__main__ as it; it.main()"
    _native.main([sys.executable, "-c", again], sys.argv[1:])


if __name__ == "__main__":
    main()
