"""Measures what the default logging and checkpoints add to each workload of `updates.py`.

Each workload runs three ways, in turns, and the quickest of the rounds counts: with neither, with the default
logging, and with many checkpoints. One checkpoint's cost is then set against the default minute between two.
"""

import argparse
import json
import tempfile
from pathlib import Path

from processes import engine_binary, print_header, print_row, run
from training import write_pipeline
from workloads import WORKLOADS

UPDATES = {"tabular": 100_000, "mlp": 1500, "cnn": 200, "gpt": 100, "gpt-large": 4}
NEVER = 10**12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, binary = parser.parse_args().rounds, engine_binary()

    print_header("workload", "logging, %", "a checkpoint, ms", "a checkpoint a minute, %")
    for name, updates in UPDATES.items():
        every = max(1, updates // 10)
        ways = [(NEVER, NEVER), (10, NEVER), (NEVER, every)]
        best = [float("inf")] * len(ways)
        with tempfile.TemporaryDirectory() as folder:
            pipeline = write_pipeline(WORKLOADS[name], "f32", Path(folder))
            for _ in range(rounds):
                for way, (log_every, checkpoint_every) in enumerate(ways):
                    settings = {"train_steps": updates, "log_every": log_every, "checkpoint_every": checkpoint_every}
                    overrides = json.dumps({f"steps.model.{field}": value for field, value in settings.items()})
                    with tempfile.TemporaryDirectory() as workspace:
                        seconds = run([binary, "run", str(pipeline), "-w", workspace, "-o", overrides]).seconds
                    best[way] = min(best[way], seconds)
        neither, logged, saved = best
        checkpoint = (saved - neither) / (updates // every - 1)
        print_row(name, f"{(logged / neither - 1) * 100:.1f}", f"{checkpoint * 1e3:.0f}", f"{checkpoint / 0.6:.2f}")


if __name__ == "__main__":
    main()
