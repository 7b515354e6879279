"""Draws architectures from timm and transformers, and trains each for one update in the engine and in PyTorch.

The error is the distance between the two sets of weights, over how far PyTorch moved them in `f64`. A draw is replaced
if it has over 30 million weights, or if PyTorch itself cannot train it at the small size. Texts have unequal lengths.
"""

import argparse
import collections
import copy
import itertools
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

import architectures
from architectures import CLASSES, LENGTH, Wrapped
from processes import engine_binary, print_header, print_row, write_steps

EXAMPLES, MOST_WEIGHTS, WORDS = 7, 30e6, 9
Weights = dict[str, Tensor]


def write_examples(model: Wrapped, folder: Path) -> tuple[dict[str, object], list[Tensor]]:
    """A dataset step, and its inputs as the module gets them."""
    rng, labels = np.random.default_rng(0), np.arange(EXAMPLES) % CLASSES
    if model.side:
        images = rng.standard_normal((EXAMPLES, model.side, model.side, 3), np.float32)
        np.savez(folder / "data.npz", x=images, y=labels)
        return {"type": "data::arrays", "path": "data.npz"}, [torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()]
    # The engine numbers words in sorted order, and each of these occurs often.
    ids, lengths = rng.integers(WORDS, size=(EXAMPLES, LENGTH)), [LENGTH, *rng.integers(9, LENGTH, EXAMPLES - 1)]
    texts = (" ".join(chr(ord("a") + word) * 3 for word in row[:length]) for row, length in zip(ids, lengths))
    (folder / "data.csv").write_text("text,label\n" + "".join(f"{text},c{y}\n" for text, y in zip(texts, labels)))
    mask = (torch.arange(LENGTH) < torch.tensor(lengths)[:, None]).long()
    step: dict[str, object] = {"type": "data::table", "path": "data.csv", "target": "label", "types": {"text": "text"}}
    return step, [torch.from_numpy(ids) * mask, mask]


def in_pytorch(model: Wrapped, inputs: list[Tensor], dtype: torch.dtype) -> Weights:
    model = copy.deepcopy(model).to(dtype).train()
    logits = model(*(it.to(dtype) if it.is_floating_point() else it for it in inputs))
    torch.nn.functional.cross_entropy(logits, torch.arange(EXAMPLES) % CLASSES).backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    return model.state_dict()


def in_engine(binary: str, name: str, data: dict[str, object], folder: Path) -> Weights | str:
    train = {
        "type": "train",
        "dataset": {"ref": "data"},
        "model": {"type": "torch", "module": f"{architectures.__file__}:build", "args": {"name": name}},
        "optimizer": {"type": "sgd", "learning_rate": 1.0, "momentum": 0},
        "train_dataloader": {"batch_size": EXAMPLES + 1, "shuffle": False},
        "preprocessing": {"max_length": 2 * LENGTH} if data["type"] == "data::table" else {},
    }
    command = [binary, "run", str(write_steps(folder, {"data": data, "model": train})), "--json"]
    environment = os.environ | {"ENGINE_PYTHON": sys.executable, "ENGINE_WORKSPACE": str(folder / "workspace")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        return next((line for line in done.stderr.splitlines() if line.startswith("error")), done.stderr[-300:])
    return load_file(Path(json.loads(done.stdout)["steps"]["model"]["path"], "model.safetensors"))


def exports(model: Wrapped, inputs: list[Tensor]) -> bool:
    try:
        return all(torch.export.export(model.train(mode), tuple(inputs)) for mode in (True, False))
    except Exception:
        return False


def error_of(weights: Weights, exact: Weights, first: Weights) -> float:
    """The larger of those of the parameters and of the running statistics."""
    errors = [0.0]
    for are_statistics in (False, True):
        names = [
            name for name, it in exact.items() if it.is_floating_point() and (".running_" in name) == are_statistics
        ]
        off, moved = (sum(float((it[name] - exact[name]).square().sum()) for name in names) for it in (weights, first))
        errors += [(off / moved) ** 0.5] if moved else []
    return max(errors, key=lambda error: np.nan_to_num(error, nan=np.inf))


def examine(binary: str, name: str, folder: Path) -> tuple[str, str] | None:
    """The verdict and its grounds, or None if the draw is to be replaced."""
    try:
        with torch.device("meta"):
            if sum(it.numel() for it in architectures.build(name).parameters()) > MOST_WEIGHTS:
                return None
        model = architectures.build(name)
        data, inputs = write_examples(model, folder)
        single, again = (in_pytorch(model, inputs, torch.float32) for _ in range(2))
        first = model.state_dict()
        if (model.side or 0) > 300 or error_of(again, single, first) != 0:
            return None
    except Exception:
        return None
    ours = in_engine(binary, name, data, folder)
    if isinstance(ours, str):
        return "refused" if exports(model, inputs) else "does not export", ours.partition("failed: ")[2] or ours
    try:
        exact = in_pytorch(model, inputs, torch.float64)
    except RuntimeError:
        exact = single
    error, own = (error_of(weights, exact, first) for weights in (ours, single))
    # Under batch norm, one ReLU that flips costs PyTorch's own `f32` up to 2e-2.
    bound = max(3e-2 if any(".running_" in name for name in first) else 1e-3, 3 * own)
    return "agrees" if error <= bound else "WRONG", f"{error:.0e}; PyTorch in f32: {own:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="architectures such as timm/resnet18, in place of a draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=64, help="how many to draw, half from each library")
    parser.add_argument("--without", type=Path, help="a file that names architectures to leave out")
    args = parser.parse_args()
    binary, verdicts = engine_binary(), collections.Counter[str]()
    known = args.without.read_text().split() if args.without else []
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    print_header("Architecture", "Verdict", "Error or cause")
    sources = itertools.cycle([iter(args.names)] if args.names else architectures.drawn(args.seed))
    for _, names in zip(args.names or range(args.count), sources):
        for name in (name for name in names if name not in known):
            with tempfile.TemporaryDirectory() as folder:
                found = examine(binary, name, Path(folder))
            if found:
                verdicts[found[0]] += 1
                print_row(name, *found)
                break
    exported = verdicts.total() - verdicts["does not export"]
    print(f"\n{verdicts['agrees']} of the {exported} that export agree: {dict(verdicts)}")
    sys.exit(verdicts["WRONG"] > 0)


if __name__ == "__main__":
    main()
