"""Trains each model of a zoo for one update through XLA, on one device and on two, and compares that with the CPU.

usage: zoo.py ENGINE ZOO.py [NAME...]
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ENGINE, ZOO, *NAMES = (os.path.abspath(it) if at < 2 else it for at, it in enumerate(sys.argv[1:]))
zoo = runpy.run_path(ZOO)


def weights(name, rows):
    """Of each step. Shards under batch norm have 32 examples at least."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", **dict(zip("xy", zoo["examples"](name, rows))))
        train = {
            "type": "train",
            "dataset": {"ref": "data"},
            "model": {"type": "torch", "module": f"{ZOO}:build", "args": {"name": name}},
            "optimizer": {"type": "sgd", "learning_rate": 1.0, "momentum": 0},
            "train_dataloader": {"batch_size": rows, "shuffle": False},
        }
        steps = {"first": train | {"train_steps": 0}}
        for count in (1, 2):
            steps[f"cpu{count}"] = train | {"shards": count}
            steps[f"xla{count}"] = train | {"device": "xla", "device_count": count}
        data = {"type": "data::arrays", "path": "data.npz"}
        Path(folder, "pipeline.json").write_text(json.dumps({"steps": {"data": data} | steps}))
        env = os.environ | {"ENGINE_PYTHON": sys.executable}
        done = subprocess.run([ENGINE, "run", "--json"], cwd=folder, capture_output=True, text=True, env=env)
        assert done.returncode == 0, f"{name}: {done.stderr}"
        results = json.loads(done.stdout)["steps"]
        return {step: load_file(Path(folder, results[step]["path"], "model.safetensors")) for step in steps}


def distance(a, b):
    return sum(np.square(a[key].astype(float) - b[key]).sum() for key in a) ** 0.5


wrong = []
for name in NAMES or zoo["MODELS"]:
    has_statistics = any(".running_" in key for key in zoo["build"](name).state_dict())
    found = weights(name, 64 if has_statistics else 8)
    errors = [distance(found[f"xla{n}"], found[f"cpu{n}"]) / distance(found["first"], found[f"cpu{n}"]) for n in (1, 2)]
    print(name, *(f"{error:.1e}" for error in errors), flush=True)
    # The bounds are those against PyTorch: under batch norm, one ReLU that flips costs up to 2e-2.
    if not max(errors) <= (3e-2 if has_statistics else 1e-3):
        wrong.append(name)
sys.exit(f"these differ: {wrong}" if wrong else 0)
