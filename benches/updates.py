"""Times one training update of the engine beside PyTorch and JAX, and prints the ratios.

The engine's time is a slope: the binary runs each workload at two lengths, in fresh workspaces, so data
loading, logging and the history count and start-up does not. The peers time warm updates in memory.
"""

import argparse
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from processes import engine_binary, print_header, print_row, run_script
from training import time_engine
from workloads import WORKLOADS, flops

F32_PEERS = ["torch-eager", "torch-compile", "jax-jit", "jax-pmap"]
BF16_PEERS = ["torch-eager-bf16", "torch-compile-bf16"]
HELD_TO_AVX2 = {
    "ENGINE_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def has_bf16() -> bool:
    """Without instructions for it, PyTorch's bf16 is many times slower than its f32."""
    return "bf16" in Path("/proc/cpuinfo").read_text()


def on_one_core(measure: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        return measure()
    finally:
        os.sched_setaffinity(0, cores)


def time_peer(peer: str, workload: str, env: dict[str, str]) -> tuple[float, float]:
    framework, mode = peer.split("-", 1)
    finished = run_script(f"{framework}_peer.py", mode, workload, env=env)
    return finished.last_json_line()["ms"], finished.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--precisions", nargs="+", default=["f32", "int16"], help="the engine's")
    parser.add_argument("--avx2", action="store_true", help="hold every side to AVX2")
    parser.add_argument("--peers", nargs="*", choices=F32_PEERS + BF16_PEERS, help="only these peers")
    parser.add_argument("--rounds", type=int, default=3, help="slopes to take the median of")
    parser.add_argument("--one-core", action="store_true", help="also time the engine on one core")
    args = parser.parse_args()
    peers = args.peers if args.peers is not None else F32_PEERS + (BF16_PEERS if has_bf16() and not args.avx2 else [])
    env, binary = HELD_TO_AVX2 if args.avx2 else {}, engine_binary()

    own = ["ms", "ratio", "ratio to f32 peers", "MB", "nominal GFLOP/s", *["one core / all"] * args.one_core]
    print_header("workload", "precision", *own, *peers, "PyTorch MB")
    for name in args.workloads:
        theirs = {peer: time_peer(peer, name, env) for peer in peers}
        best = [
            min((theirs[peer][0] for peer in some if peer in theirs), default=math.nan) for some in (peers, F32_PEERS)
        ]
        torch_peak = min((peak for peer, (_, peak) in theirs.items() if peer.startswith("torch")), default=math.nan)
        for precision in args.precisions:
            measure = partial(time_engine, binary, WORKLOADS[name], precision, env, args.rounds)
            ours, our_peak = measure()
            print_row(
                name,
                precision,
                f"{ours:.4g}",
                *(f"{ms / ours:.2f}" for ms in best),
                f"{our_peak:.0f}",
                f"{flops(WORKLOADS[name]) / ours / 1e6:.0f}",
                *([f"{on_one_core(measure)[0] / ours:.2f}"] if args.one_core else []),
                *(f"{ms:.4g}" for ms, _ in theirs.values()),
                f"{torch_peak:.0f}",
            )


if __name__ == "__main__":
    main()
