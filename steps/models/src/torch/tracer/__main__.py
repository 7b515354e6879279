"""`python -m engine_tracer REQUEST`. A failure is left beside the request, in words for the user."""

import json
import sys
import warnings
from pathlib import Path

from .failures import Refusal, explain


def main() -> int:
    path = Path(sys.argv[1])
    try:
        try:
            import torch  # noqa: F401
        except ImportError as error:
            advice = "install torch there, or set ENGINE_PYTHON to a Python that has it"
            raise Refusal(f"`{sys.executable}` cannot import torch: {error}", advice) from None
        from .trace import trace

        warnings.simplefilter("ignore")
        trace(json.loads(path.read_text("utf-8")), path.parent)
    except (Exception, SystemExit) as error:
        refusal = explain(error)
        path.with_name("failure.json").write_text(json.dumps({"problem": refusal.problem, "hint": refusal.hint}))
        return 1
    return 0


sys.exit(main())
