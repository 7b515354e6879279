"""Times one update of each model of a zoo, in the engine and in eager and compiled PyTorch.

ENGINE_ZOO names a Python file with `MODELS`, `build(name)` and `examples(name, count)`. All sides train in f32 with
AdamW on batches of 32. The engine's time is the slope between two run lengths, which share the module's trace.
"""

import argparse
import os
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from processes import engine_binary, print_header, print_row, run, write_steps
from workloads import ms_per_update

BATCH, BATCHES = 32, 8
MODES = ["eager", "compiled"]


def time_peer(zoo: dict[str, Any], name: str, mode: str, seconds: float) -> float:
    model, (x, y) = zoo["build"](name).train(), map(torch.from_numpy, zoo["examples"](name, BATCH * BATCHES))
    batches, optimizer = list(zip(x.split(BATCH), y.split(BATCH))), torch.optim.AdamW(model.parameters(), fused=True)

    def plain_loss(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model(x), y)

    torch.compiler.reset()
    loss: Callable[[Tensor, Tensor], Tensor] = (
        torch.compile(plain_loss, dynamic=False) if mode == "compiled" else plain_loss
    )

    def update(step: int) -> None:
        optimizer.zero_grad()
        loss(*batches[step % BATCHES]).backward()
        optimizer.step()

    update(0)
    start = time.perf_counter()
    update(1)
    return ms_per_update(update, lambda: None, max(1, int(seconds / 4 / (time.perf_counter() - start))), rounds=3)


def time_engine(binary: str, zoo: dict[str, Any], name: str, precision: str, seconds: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        x, y = zoo["examples"](name, BATCH * BATCHES)
        np.savez(Path(folder, "data.npz"), x=x, y=y)
        turns = count()

        def train(updates: int) -> float:
            model = {
                "type": "train",
                "dataset": {"ref": "data"},
                "model": {"type": "torch", "module": f"{zoo['__file__']}:build", "args": {"name": name}},
                # Another learning rate shares the trace and no update.
                "optimizer": {"type": "adamw", "learning_rate": 1e-3 * (1 - next(turns) / 1000)},
                "train_dataloader": {"batch_size": BATCH},
                "train_steps": updates,
                "precision": precision,
            }
            pipeline = write_steps(Path(folder), {"data": {"type": "data::arrays", "path": "data.npz"}, "model": model})
            return run([binary, "run", str(pipeline), "-w", f"{folder}/workspace"]).seconds

        train(1)
        updates = 4
        while (spent := train(1 + updates) - train(1)) < seconds / 4:
            updates *= 4
        # Starting takes up to a second more when the system is slow to give memory, so short runs would be mostly that.
        updates = max(16, round(updates * seconds / spent))
        short, long = zip(*((train(1), train(1 + updates)) for _ in range(3)))
        return float(statistics.median(long) - statistics.median(short)) * 1e3 / updates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these models")
    parser.add_argument("--peers", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--precision", default="f32", help="the engine's")
    parser.add_argument("--seconds", type=float, default=2, help="about how long each side works on each model")
    args, binary = parser.parse_args(), engine_binary()
    os.environ["ENGINE_PYTHON"], zoo = sys.executable, runpy.run_path(os.path.abspath(os.environ["ENGINE_ZOO"]))
    torch.set_flush_denormal(True)

    print_header("ms per update", "engine", *args.peers, "ratio")
    ratios = []
    for name in args.names or zoo["MODELS"]:
        ours = time_engine(binary, zoo, name, args.precision, args.seconds)
        theirs = [time_peer(zoo, name, mode, args.seconds) for mode in args.peers]
        ratios.append(min(theirs) / ours)
        print_row(name, *(f"{ms:.3g}" for ms in [ours, *theirs]), f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()
