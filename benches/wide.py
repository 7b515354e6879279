"""Times many kinds of work beside eager PyTorch, and prints the milliseconds and ratio of each.

The engine's time is the slope between a short and a long run of the binary, so it includes loading batches and
writing what they give, but not start-up. PyTorch is timed warm, in this process, on batches in memory.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

from cases import Case, Work
from cases_pretrained import PRETRAINED
from cases_shapes import SHAPES
from processes import engine_binary, print_header, print_row, run, write_steps
from workloads import ms_per_update

CASES: dict[str, Case] = SHAPES | PRETRAINED
SCRIPT = "import engine, sys; engine.run(*sys.argv[1:3], steps=sys.argv[4:])"


def time_peer(work: Work, seconds: float) -> float:
    work.peer(0)
    start = time.perf_counter()
    work.peer(1)
    rounds = 3
    steps = max(1, int(seconds / (rounds + 1) / (time.perf_counter() - start)))
    ms = ms_per_update(work.peer, lambda: None, steps, rounds)
    return ms - (ms_per_update(work.peer_start, lambda: None, steps, rounds) if work.peer_start else 0)


def time_work(binary: str | None, work: Work, folder: Path, units: int, rounds: int, precision: str = "f32") -> float:
    """Milliseconds per unit. Without a binary, a script calls the Python package."""
    workspace = tempfile.mkdtemp(dir=folder)

    def seconds(units: int, seed: int) -> float:
        steps = work.steps(units, seed)
        for step in steps.values():
            if step["type"] in ("train", "eval", "predict") and precision != "f32":
                step["precision"] = precision
        pipeline = str(write_steps(folder, steps))
        command = (
            [binary, "run", pipeline, "-w", workspace]
            if binary
            else [sys.executable, "-c", SCRIPT, pipeline, workspace]
        )
        if "rows" in steps:
            run([*command, "-s", "rows"])
        finished = run(command)
        work.check(units, finished.stdout)
        return finished.seconds

    # The first run stores the dataset and any model that the work starts from. A new seed shares nothing else.
    seconds(1, 0)
    units = min(units, work.most_units - 1)
    slopes = [(seconds(1 + units, 2 * index + 1) - seconds(1, 2 * index + 2)) / units for index in range(rounds)]
    return statistics.median(slopes) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=4, help="about how long PyTorch works on each case")
    parser.add_argument("--rounds", type=int, default=3, help="slopes to take the median of")
    parser.add_argument("--precisions", nargs="+", default=["f32", "int16"], help="the engine's")
    parser.add_argument("--bf16", action="store_true", help="give PyTorch the better of f32 and bf16")
    parser.add_argument("--python", action="store_true", help="call `engine.run` of the installed package")
    args = parser.parse_args()
    binary = None if args.python else engine_binary()
    torch.set_flush_denormal(True)

    print_header(
        "case", "peer ms", *(f"{precision} {what}" for precision in args.precisions for what in ("ms", "ratio"))
    )
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            work = CASES[name](Path(folder))
            theirs = time_peer(work, args.seconds)
            if args.bf16:
                # Its cache would keep the rounded weights from one update to the next.
                with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
                    theirs = min(theirs, time_peer(work, args.seconds))
            units = max(3, int(args.seconds * 1e3 / theirs))
            ours = [
                time_work(binary, work, Path(folder), units, args.rounds, precision) for precision in args.precisions
            ]
        print_row(name, f"{theirs:.4g}", *(cell for ms in ours for cell in (f"{ms:.4g}", f"{theirs / ms:.2f}")))


if __name__ == "__main__":
    main()
