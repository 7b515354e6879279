"""Times an update on MPI ranks of one core each, beside as many threads and PyTorch DDP over Gloo.

The engine's time and bytes are slopes between a short and a long run. It needs Linux, `mpirun`, and a binary
that was built with the feature `mpi`.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from processes import engine_binary, print_header, print_row, run_script
from training import slope, write_pipeline
from workloads import WORKLOADS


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
        threads, ranks = (statistics.median(each.ms for each in side) for side in zip(*rounds, strict=True))
        on_threads, on_ranks = rounds[0]
        assert on_ranks.weights == on_threads.weights, "ranks and threads gave different weights"
        assert on_ranks.bytes_sent > 0, f"{name} has one shard, so a single rank trained it"
        peer = run_script("ddp_peer.py", args.peer, name, str(args.ranks)).last_json_line()
        print_row(
            name,
            *(f"{ms:.4g}" for ms in (threads, ranks, peer["ms"])),
            *(f"{ms / ranks:.2f}" for ms in (threads, peer["ms"])),
            *(f"{size / 1e6:.2f}" for size in (len(on_ranks.weights), on_ranks.bytes_sent, peer["bytes"])),
        )


if __name__ == "__main__":
    main()
