"""Trains modules in the engine and in PyTorch in f64, and compares weights, predictions and ONNX files.

usage: agree.py ENGINE FILE.py:BUILDER NAME...
Without `examples` in that file, a module takes rows of 24 numbers, and is trained on batches of 6, 6 and 3.
"""

import importlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load_file

onnxruntime.disable_telemetry_events()
ENGINE, SOURCE, *NAMES = sys.argv[1:]
FILE, BUILDER = SOURCE.rsplit(":", 1)
sys.path.insert(0, str(Path(FILE).parent))
zoo = importlib.import_module(Path(FILE).stem)
ONE_CORE = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
BATCH, RATE = (8, 1.0) if hasattr(zoo, "examples") else (6, 0.1)


def examples(name):
    if hasattr(zoo, "examples"):
        return zoo.examples(name, 7)
    return np.random.default_rng(0).standard_normal((15, 24), np.float32), np.arange(15) % 3


def engine(name, *arguments, launcher=(), **variables):
    done = subprocess.run(
        [*launcher, ENGINE, *arguments], cwd=name, capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, f"{name}: {done.stderr}"
    return done.stdout


def in_engine(name):
    Path(name).mkdir()
    np.savez(f"{name}/data.npz", **dict(zip("xy", examples(name))))
    train = {
        "type": "train",
        "dataset": {"ref": "data"},
        "model": {"type": "torch", "module": SOURCE, "args": {"name": name}},
        "optimizer": {"type": "sgd", "learning_rate": RATE, "momentum": 0},
        "train_dataloader": {"batch_size": BATCH, "shuffle": False},
    }
    steps = {"data": {"type": "data::arrays", "path": "data.npz"}, "model": train}
    Path(name, "pipeline.json").write_text(json.dumps({"steps": steps}))
    engine(name, "run", ENGINE_PYTHON=sys.executable)
    for variables in ({"launcher": ONE_CORE}, {}, {"ENGINE_SIMD": "scalar"}):
        engine(name, "verify", "--rerun", "model", ENGINE_PYTHON=sys.executable, **variables)
    engine(name, "export", "model", "exported", ENGINE_PYTHON="none")
    engine(name, "export", "model", "model.onnx", ENGINE_PYTHON="none")
    rows = engine(name, "predict", "exported", "data.npz", ENGINE_PYTHON="none").splitlines()[1:]
    return np.array([row.split(",")[1:] for row in rows], float)


def compare(name, predicted):
    (x, y), ours = map(torch.from_numpy, examples(name)), load_file(f"{name}/exported/model.safetensors")
    model = getattr(zoo, BUILDER)(name).double().train()
    first = {key: it.clone() for key, it in model.state_dict().items()}
    for rows, labels in zip(x.double().split(BATCH), y.split(BATCH)):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(rows), labels).backward()
        torch.optim.SGD(model.parameters(), RATE).step()
    exact, learned = model.state_dict(), dict(model.named_parameters())
    # Under batch norm in a deep model, one ReLU that flips costs PyTorch's own f32 up to 2e-2.
    is_touchy = sum(".running_" in key for key in exact) > 4
    for keys, bound in ((learned, 3e-2 if is_touchy else 1e-3), (exact.keys() - learned, 1e-4)):
        off, moved = (
            sum(float((it[key].double() - exact[key].double()).square().sum()) for key in keys) for it in (ours, first)
        )
        assert off <= bound**2 * moved + 1e-12, f"{name}: the weights are off by {off**0.5} of {moved**0.5}"

    model.float().eval().load_state_dict(ours, strict=True)
    session = onnxruntime.InferenceSession(f"{name}/model.onnx", providers=["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    count = port.shape[0] if isinstance(port.shape[0], int) else len(x)
    with torch.no_grad():
        wanted = model(x[:count])
        assert np.allclose(predicted[:, -wanted.shape[1] :], model(x).softmax(1), atol=1e-3), (
            f"{name}: the predictions differ"
        )
    found = session.run(None, {port.name: x[:count].numpy()})[0]
    assert np.abs(found - wanted.numpy()).max() <= 1e-4 * wanted.abs().max(), f"{name}: the ONNX file differs"
    print(name, "agrees", "at any batch size" if count == len(x) else "at one batch size")


with ThreadPoolExecutor(2) as pool:
    names = NAMES or list(getattr(zoo, "MODELS", None) or zoo.AWKWARD)
    failures = []
    for name, work in [(name, pool.submit(in_engine, name)) for name in names]:
        try:
            compare(name, work.result())
        except AssertionError as error:
            failures.append(str(error))
sys.exit("\n".join(failures) or 0)
