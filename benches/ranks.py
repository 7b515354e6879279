"""Times an update on MPI ranks of one core each, beside as many threads and PyTorch DDP over Gloo.

The engine's time and bytes are slopes between a short and a long run. It needs Linux, `mpirun`, and a binary
that was built with the feature `mpi`.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from processes import engine_binary, print_header, print_row, run, run_script
from updates import write_pipeline
from workloads import WORKLOADS


def slope(command: list[str], pipeline: Path, lengths: tuple[int, int]) -> tuple[float, float, bytes]:
    """Milliseconds and rank 0's bytes per update, and the weights after the longer run."""
    seconds, sent = [], []
    for steps in lengths:
        with tempfile.TemporaryDirectory() as workspace:
            options = ["-w", workspace, "-o", f"steps.model.train_steps={steps}", "--json"]
            finished = run([*command, "run", str(pipeline), *options])
            model = json.loads(finished.stdout)["steps"]["model"]
            assert model["updates_run"] == steps
            seconds.append(finished.seconds)
            sent.append(model.get("bytes_sent", 0))
            weights = Path(model["path"], "model.safetensors").read_bytes()
    updates = lengths[1] - lengths[0]
    return (seconds[1] - seconds[0]) * 1e3 / updates, (sent[1] - sent[0]) / updates, weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["gpt-large"], help=", ".join(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2, help="ranks, and threads to compare them with")
    parser.add_argument("--rounds", type=int, default=3, help="slopes to take the median of")
    parser.add_argument("--peer", choices=["eager", "compile"], default="eager", help="how PyTorch runs the model")
    args = parser.parse_args()
    binary, cores = engine_binary("mpi"), sorted(os.sched_getaffinity(0))[: args.ranks]
    os.sched_setaffinity(0, cores)
    mpirun = ["mpirun", "-n", str(args.ranks), "--use-hwthread-cpus", "--bind-to", "hwthread"]
    mpirun += ["--allow-run-as-root"] * (os.geteuid() == 0)

    titles = ["threads", "ranks", "DDP", "threads / ranks", "DDP / ranks", "model MB", "rank sends MB", "DDP sends MB"]
    print_header("ms per update", *titles)
    for name in args.workloads:
        spec = WORKLOADS[name]
        lengths = (1, 1 + spec["steps"] * 3 // 2)
        with tempfile.TemporaryDirectory() as folder:
            pipeline = write_pipeline(spec, "f32", Path(folder))
            # In turns, so that a busy spell of the machine falls on both.
            rounds = [
                [slope(command, pipeline, lengths) for command in ([binary], [*mpirun, binary])]
                for _ in range(args.rounds)
            ]
        threads, ranks = (statistics.median(ms for ms, _, _ in side) for side in zip(*rounds, strict=True))
        (_, _, expected), (_, sent, weights) = rounds[0]
        assert weights == expected, "ranks and threads gave different weights"
        assert sent > 0, f"{name} has one shard, so a single rank trained it"
        peer = run_script("ddp_peer.py", args.peer, name, str(args.ranks)).last_json_line()
        print_row(
            name,
            *(f"{ms:.4g}" for ms in (threads, ranks, peer["ms"])),
            *(f"{ms / ranks:.2f}" for ms in (threads, peer["ms"])),
            *(f"{size / 1e6:.2f}" for size in (len(weights), sent, peer["bytes"])),
        )


if __name__ == "__main__":
    main()
