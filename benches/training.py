"""The engine's side of the training workloads: their pipelines, and the time of one update."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from processes import run, write_steps
from workloads import Spec, pool


def model_of(spec: Spec) -> Spec:
    if spec["kind"] == "mlp":
        return {"type": "mlp", "hidden": spec["sizes"][1:-1]}
    if spec["kind"] == "cnn":
        return {"type": "cnn", "channels": spec["channels"], "hidden": [spec["hidden"]]}
    return {"type": "gpt", "bias": False, "activation": "gelu"} | {
        key: spec[key] for key in ("width", "layers", "heads")
    }


def write_pipeline(spec: Spec, precision: str, folder: Path) -> Path:
    """The peers' own batches as a dataset, and a step that trains on it."""
    x, y = (np.concatenate(arrays) for arrays in zip(*pool(spec), strict=True))
    np.savez(folder / "batches.npz", x=x, y=y)
    train = {
        "type": "train",
        "dataset": {"ref": "data"},
        "model": model_of(spec),
        "optimizer": {"type": "adamw", "learning_rate": 1e-3},
        "train_dataloader": {"batch_size": spec["batch"]},
        "precision": precision,
    } | ({"clip_grad_norm": 1.0} if spec["kind"] == "gpt" else {})
    return write_steps(folder, {"data": {"type": "data::arrays", "path": "batches.npz"}, "model": train})


@dataclass
class Slope:
    """What each further update adds, and the end of the longer run."""

    ms: float
    bytes_sent: float
    peak_mb: float
    weights: bytes


def slope(command: list[str], pipeline: Path, lengths: tuple[int, int], env: dict[str, str] | None = None) -> Slope:
    """Trains for two lengths in fresh workspaces, so that start-up and storing the result cancel."""
    seconds, sent = [], []
    for steps in lengths:
        with tempfile.TemporaryDirectory() as workspace:
            options = ["-w", workspace, "-o", f"steps.model.train_steps={steps}", "--json"]
            finished = run([*command, "run", str(pipeline), *options], env)
            model = json.loads(finished.stdout)["steps"]["model"]
            assert model["updates_run"] == steps
            seconds.append(finished.seconds)
            sent.append(model.get("bytes_sent", 0))
            weights = Path(model["path"], "model.safetensors").read_bytes()
    updates = lengths[1] - lengths[0]
    return Slope((seconds[1] - seconds[0]) * 1e3 / updates, (sent[1] - sent[0]) / updates, finished.peak_mb, weights)


def time_engine(binary: str, spec: Spec, precision: str, env: dict[str, str], rounds: int) -> tuple[float, float]:
    """Milliseconds per update, as the median slope, and peak megabytes."""
    # Quick workloads run longer, so that the slope is not lost in the time that syncing a result takes.
    lengths = max(1, spec["steps"] // 4), spec["steps"] * (25 if spec["steps"] > 1000 else 2)
    with tempfile.TemporaryDirectory() as folder:
        pipeline = write_pipeline(spec, precision, Path(folder))
        slopes = [slope([binary], pipeline, lengths, env) for _ in range(rounds)]
    return statistics.median(each.ms for each in slopes), max(each.peak_mb for each in slopes)
