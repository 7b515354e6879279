"""Checks that an accelerator trains as the CPU does, and then times an update there beside PyTorch and JAX.

It needs the engine's binary in ENGINE_BINARY, PyTorch, JAX and the driver, and no network. The engine is timed through
XLA, and through wgpu if that finds a GPU. With XLA's CPU plugin, all sides run on the CPU.
With several cards, give every side the same one in CUDA_VISIBLE_DEVICES.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import BENCHES, engine_binary, output_of, print_header, print_row
from training import write_pipeline
from workloads import STEPS_ON_A_CARD, WORKLOADS

PEERS = ["jax-jit", "torch-compile"]
CHECKED_UPDATES = 10
# Cards multiply in TF32, which has 11 significant bits, and bf16 has 8.
TOLERANCE = {"f32": 5e-3, "bf16": 3e-2, "fp16": 5e-3}
ROUNDS = 5


@dataclass
class Trial:
    """One workload on one back end. Its runs share a workspace, which keeps the compiled programs."""

    binary: str
    workload: str
    pipeline: Path
    device: str
    steps: int
    env: dict[str, str]

    def train(self, *arguments: str, **fields: object) -> Path:
        settings = [f"-osteps.model.{name}={value}" for name, value in ({"device": self.device} | fields).items()]
        printed = self.engine("run", str(self.pipeline), "--json", *settings, *arguments)
        return Path(json.loads(printed)["steps"]["model"]["path"])

    def engine(self, *arguments: str) -> str:
        return output_of([self.binary, *arguments, "-w", str(self.pipeline.parent / self.device)], self.env)

    def losses(self, **fields: object) -> list[float]:
        lines = (self.train(**fields) / "history.jsonl").read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines[:CHECKED_UPDATES]]

    def disagreement(self) -> float:
        """The largest relative difference from the CPU in the first losses. More than an epoch compiles everything."""
        found = self.losses(train_steps=self.steps + CHECKED_UPDATES)
        wanted = self.losses(train_steps=CHECKED_UPDATES, device="cpu", shards=1, precision="f32")
        return max(abs(ours / theirs - 1) for ours, theirs in zip(found, wanted, strict=True))

    def ms_per_update(self) -> float:
        """As for the peers, the median of some rounds after one. The speeds are those in the step's log."""
        self.train("--force", "model", train_steps=self.steps * (ROUNDS + 1), log_every=self.steps)
        speeds = [int(speed) for speed in re.findall(r"(\d+) \w+/s", self.engine("logs", "model"))[-ROUNDS:]]
        spec = WORKLOADS[self.workload]
        return float(1e3 * spec["batch"] * spec.get("context", 1) / statistics.median(speeds))


def back_ends(devices: Any) -> dict[str, tuple[str, dict[str, str]]]:
    """By name, the `device` and the environment of each that this machine has."""
    found: dict[str, tuple[str, dict[str, str]]] = {}
    xla, card = devices["xla"], next((gpu for gpu in devices["gpus"] if not gpu["is_software"]), None)
    print("XLA:", xla["problem"] or f"{xla['devices'][0]['name']} ({xla['version']})")
    print("wgpu:", f"{card['name']} on {card['driver']}" if card else "no GPU", end="\n\n", flush=True)
    if not xla["problem"]:
        found["XLA"] = "xla", {}
    if card:
        found["wgpu"] = "gpu", {"ENGINE_GPU": card["name"]}
    return found


def time_peer(peer: str, workloads: list[str], on_cpu: bool) -> list[float]:
    framework, mode = peer.split("-", 1)
    env = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}
    printed = output_of([sys.executable, str(BENCHES / f"{framework}_peer.py"), mode, *workloads], env)
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    if not on_cpu and any(row["device"] == "cpu" for row in rows):
        sys.exit(f"{peer} found no GPU: install its build for this card, or leave it out of --peers")
    return [row["ms"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--precision", choices=list(TOLERANCE), default="f32", help="of the engine")
    parser.add_argument("--peers", nargs="*", default=PEERS, help="also torch-eager and torch-compile-bf16")
    parser.add_argument("--no-wgpu", action="store_true")
    args = parser.parse_args()
    os.environ.setdefault("ENGINE_PYTHON", sys.executable)
    binary = engine_binary("gpu")

    with tempfile.TemporaryDirectory() as folder:
        devices = json.loads(output_of([binary, "devices", "--json", "-w", folder]))
        sides = {side: how for side, how in back_ends(devices).items() if side != "wgpu" or not args.no_wgpu}
        on_cpu = list(sides) == ["XLA"] and devices["xla"]["plugin"]["platform"] == "cpu"
        trials = {}
        for name in args.workloads:
            steps = WORKLOADS[name]["steps"] if on_cpu else STEPS_ON_A_CARD[name]
            Path(folder, name).mkdir()
            spec = WORKLOADS[name] | {"pool": min(WORKLOADS[name]["pool"], steps)}
            pipeline = write_pipeline(spec, args.precision, Path(folder, name))
            for side, (device, env) in sides.items():
                trials[name, side] = Trial(binary, name, pipeline, device, steps, env)
        if not trials:
            sys.exit("there is nothing to time")

        with ThreadPoolExecutor(1 if on_cpu else len(args.workloads)) as pool:
            gaps = dict(zip(trials, pool.map(Trial.disagreement, trials.values()), strict=True))
        for (name, side), gap in gaps.items():
            print(f"{name} through {side}: the first losses are within {gap:.1e} of the CPU's", flush=True)
        if not all(gap <= TOLERANCE[args.precision] for gap in gaps.values()):
            sys.exit("the results differ, so nothing is timed")

        print()
        print_header("ms per update", *args.workloads)
        times = {}
        for side in [*sides, *args.peers]:
            if side in sides:
                times[side] = [trials[name, side].ms_per_update() for name in args.workloads]
            else:
                times[side] = time_peer(side, args.workloads, on_cpu)
            print_row(side, *(f"{ms:.4g}" for ms in times[side]))

    first = next(iter(sides))
    for peer in args.peers:
        ratios = (theirs / ours for theirs, ours in zip(times[peer], times[first], strict=True))
        print_row(f"{peer} / {first}", *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
