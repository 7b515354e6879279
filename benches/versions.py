"""Times two builds of the engine in turns, on the work of the other benchmarks, to show whether a change cost speed.

Times drift by more between two runs of a benchmark than most changes move them. Taking turns cancels the drift.
A row has each side's median time, and the median and range of the turns' ratios.
"""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import jobs
import reading
import wide
import workflow
from processes import print_header, print_row, run, run_cold, write_steps
from training import time_engine
from workloads import WORKLOADS

# The milliseconds that a binary takes.
Measure = Callable[[str], float]
# Sets the case of this name up in a folder.
Setup = Callable[[str, Path], Measure]


def update(name: str, _: Path) -> Measure:
    return lambda binary: time_engine(binary, WORKLOADS[name], "f32", {}, 1)[0]


def job(name: str, _: Path) -> Measure:
    return lambda binary: jobs.run_job(binary, name)[0].seconds * 1e3


def wide_case(name: str, folder: Path) -> Measure:
    work = wide.CASES[name](folder)
    units = max(3, int(1500 / wide.time_peer(work, 0.1)))
    return lambda binary: wide.time_work(binary, work, folder, units, 1)


def file(name: str, folder: Path) -> Measure:
    reading.write_case(name, folder, 0.25)
    return lambda binary: run_cold(binary, folder).seconds * 1e3


def chain(name: str, folder: Path) -> Measure:
    """`cold-N` and `cached-N` run a chain of N shell steps. `gc-N` cleans up after N runs of a short one."""
    kind, count = name.split("-")
    steps, runs = (3, int(count)) if kind == "gc" else (int(count), 1)
    pipeline = write_steps(folder, workflow.trivial_steps(steps, workflow.SHAPES["chain"]))

    @cache
    def filled_workspace(binary: str) -> str:
        workspace = tempfile.mkdtemp(dir=folder)
        for _ in range(runs):
            subprocess.run([binary, "run", pipeline, "-w", workspace], capture_output=True, check=True)
        return workspace

    def measure(binary: str) -> float:
        if kind == "cold":
            return run_cold(binary, folder).seconds * 1e3
        command = [binary, *(["gc"] if kind == "gc" else ["run", str(pipeline)]), "-w", filled_workspace(binary)]
        return statistics.median(run(command).seconds for _ in range(9)) * 1e3

    return measure


def all_cases() -> Iterator[tuple[str, str, Setup]]:
    yield from (("update", name, update) for name in WORKLOADS)
    yield from (("workflow", name, chain) for name in ("cold-100", "cached-100", "cached-5000", "gc-2000"))
    yield from (("reading", name, file) for name in reading.CASES)
    yield from (("wide", name, wide_case) for name in wide.CASES)
    yield from (("job", name, job) for name in (jobs.scores() if jobs.PIPELINES.exists() else []))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("cases", nargs="*", help="update, workflow, reading, wide or job, or one case, as update/mlp")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    binaries = [str(args.old.resolve()), str(args.new.resolve())]

    print_header("case", "old ms", "new ms", "old / new", "range")
    for group, name, setup in all_cases():
        if args.cases and not {group, f"{group}/{name}"} & set(args.cases):
            continue
        times: list[list[float]] = [[], []]
        with tempfile.TemporaryDirectory() as folder:
            measure = setup(name, Path(folder))
            for turn in range(args.rounds):
                for side in (turn % 2, 1 - turn % 2):
                    times[side].append(measure(binaries[side]))
        ratios = [old / new for old, new in zip(*times, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        medians = (f"{statistics.median(side):.4g}" for side in times)
        print_row(f"{group}/{name}", *medians, f"{statistics.median(ratios):.2f}", spread)


if __name__ == "__main__":
    main()
