"""Times one training update of the engine beside PyTorch and JAX on one GPU, and prints the ratios.

The method is that of updates.py. It refuses to time a software adapter, or a peer that has found no GPU.
With several cards, give every side the same one: ENGINE_GPU for the engine, CUDA_VISIBLE_DEVICES for the peers.
"""

import argparse
import json
import sys

from processes import engine_binary, print_header, print_row, run, run_script
from training import time_engine
from workloads import WORKLOADS

PEERS = ["torch-eager", "torch-compile", "jax-jit"]
# Updates are short on a GPU, and the slope must stand out from the time that opening a device takes.
STEPS = {"tabular": 2000, "mlp": 2000, "cnn": 1000, "gpt": 1000, "gpt-large": 200}


def card(binary: str) -> str:
    """The adapter that the engine will use, which has to be a real one."""
    devices = json.loads(run([binary, "devices", "--json"]).stdout)
    used = [gpu for gpu in devices["gpus"] if gpu["is_used"]]
    if not used or any(gpu["is_software"] for gpu in used):
        sys.exit(devices["gpu_problem"] or "ENGINE_GPU names a software adapter, whose timings say nothing of a GPU")
    return f"{used[0]['name']} on {used[0]['driver']}"


def time_peer(peer: str, workload: str) -> float:
    framework, mode = peer.split("-", 1)
    measured = run_script(f"{framework}_peer.py", mode, workload).last_json_line()
    if measured["device"] == "cpu":
        sys.exit(f"{peer} found no GPU: install its build for this card, or leave it out of --peers")
    return float(measured["ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--precision", choices=["f32", "fp16"], default="f32", help="of the engine")
    parser.add_argument("--peers", nargs="*", default=PEERS, help="also torch-eager-bf16 and torch-compile-bf16")
    parser.add_argument("--rounds", type=int, default=3, help="slopes to take the median of")
    args = parser.parse_args()
    binary = engine_binary("gpu")

    print(card(binary), end="\n\n")
    print_header("ms per update", "engine", *args.peers, "best peer / engine")
    for name in args.workloads:
        spec = WORKLOADS[name] | {"device": "gpu", "steps": STEPS[name]}
        # The first run also fills the driver's cache of compiled kernels.
        time_engine(binary, spec | {"steps": 2}, args.precision, {}, 1)
        ours, _ = time_engine(binary, spec, args.precision, {}, args.rounds)
        theirs = [time_peer(peer, name) for peer in args.peers]
        print_row(name, *(f"{ms:.4g}" for ms in [ours, *theirs]), f"{min(theirs) / ours:.2f}" if theirs else "")


if __name__ == "__main__":
    main()
