"""Cases of wide.py with shapes and options that the main benchmark lacks, most at two sizes."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import v2

from cases import OPTIMIZERS, Case, Subject, Work, arrays, labels
from torch_peer import Decoder, build
from training import model_of
from workloads import Spec


def mlp(folder: Path, sizes: list[int], batch: int, activation: str = "relu", rows: int = 2048) -> Subject:
    rows = max(2, rows // batch) * batch
    dataset, batches = arrays(folder, torch.randn(rows, sizes[0]), labels(rows, sizes[-1]), batch)
    layers = build({"kind": "mlp", "sizes": sizes}).children()
    module = nn.Sequential(*(nn.GELU() if activation == "gelu" and type(at) is nn.ReLU else at for at in layers))
    return Subject(dataset, {"type": "mlp", "hidden": sizes[1:-1], "activation": activation}, module, batches)


def gpt(folder: Path, batch: int, **spec: int) -> Subject:
    tokens = labels(
        max(8 * batch, spec["vocab"] // spec["context"] + batch) // batch * batch * spec["context"], spec["vocab"]
    )
    x = tokens.view(-1, spec["context"])
    dataset, batches = arrays(folder, x, x.roll(-1), batch)
    return Subject(dataset, model_of({"kind": "gpt", **spec}), Decoder(spec), batches)


def convolutions(folder: Path, side: int, batch: int, *layers: Spec) -> Subject:
    """Each convolution has batch norm and ReLU after it; the mean over pixels feeds one dense layer."""
    dataset, batches = arrays(folder, torch.randn(20 * batch, 3, side, side), labels(20 * batch), batch)
    ours: list[Spec | str] = []
    theirs, inputs = nn.Sequential(), 3
    for layer in layers:
        kernel, options = layer.get("kernel", 3), {key: layer.get(key, 1) for key in ("stride", "groups")}
        ours += [{"type": "conv", "bias": False} | layer, "batch_norm", "relu"]
        theirs.append(nn.Conv2d(inputs, layer["channels"], kernel, padding=kernel // 2, bias=False, **options))
        inputs = layer["channels"]
        theirs.extend([nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)])
    theirs.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10)])
    model = {"type": "graph", "layers": [*ours, "mean", "linear"]}
    return Subject(dataset, model, theirs.to(memory_format=torch.channels_last), batches)


def augmented(folder: Path, side: int, batch: int) -> Work:
    """A small model, so that cropping, flipping and jittering each image is much of the work.

    PyTorch augments in the training process. With cores to spare for a `DataLoader`'s workers, it would do better.
    """
    x, y = torch.randint(256, (8 * batch, 3, side, side), dtype=torch.uint8), labels(8 * batch)
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        path = folder / "images" / str(int(label)) / f"{index}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path)
    spec = {"kind": "cnn", "image": [3, side, side], "channels": [16, 16], "hidden": 16, "classes": 10}
    each = v2.Compose([v2.RandomResizedCrop(side), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4)])
    subject = Subject(
        {"type": "data::images", "path": "images"},
        {"type": "cnn", "channels": spec["channels"], "hidden": [spec["hidden"]]},
        build(spec),
        list(zip(x.split(batch), y.split(batch), strict=True)),
        {"augment": ["random_resized_crop", "flip", "color_jitter"]},
    )
    return subject.training(augment=lambda images: torch.stack([each(image) for image in images]) / 255)


def wide_table(folder: Path, columns: int, batch: int) -> Work:
    subject = mlp(folder, [columns, 64, 2], batch)
    x, y = (torch.cat(part).numpy() for part in zip(*subject.batches, strict=True))
    header = ",".join([*(f"x{column}" for column in range(columns)), "y"])
    np.savetxt(folder / "data.csv", np.column_stack([x, y]), "%.4g", ",", header=header, comments="")
    subject.dataset = {"type": "data::table", "path": "data.csv", "target": "y"}
    return subject.training()


def with_optimizer(name: str) -> Case:
    return lambda folder: mlp(folder, [300, 1001, 300, 10], 32, "gelu").training(name)


def separable(width: int) -> list[Spec]:
    def block(inputs: int, stride: int) -> list[Spec]:
        return [{"channels": inputs, "groups": inputs, "stride": stride}, {"channels": 2 * inputs, "kernel": 1}]

    return [{"channels": width, "stride": 2}, *block(width, 1), *block(2 * width, 2), *block(4 * width, 1)]


STRIDED: list[Spec] = [
    {"channels": 24, "kernel": 5, "stride": 2},
    {"channels": 56, "stride": 2},
    {"channels": 120, "stride": 2},
]
GROUPED: list[Spec] = [{"channels": 64}, {"channels": 64, "groups": 8}, {"channels": 128, "groups": 32, "stride": 2}]
ODD_CHANNELS: list[Spec] = [{"channels": 7}, {"channels": 37}, {"channels": 37}]

SHAPES: dict[str, Case] = {
    "mlp-gelu": lambda folder: mlp(folder, [784, 512, 256, 10], 128, "gelu").training(),
    "width-37": lambda folder: mlp(folder, [37, 37, 37, 3], 50).training(),
    "width-1001": lambda folder: mlp(folder, [1001, 1001, 1001, 7], 50).training(),
    "width-1001-gelu": lambda folder: mlp(folder, [1001, 1001, 1001, 7], 50, "gelu").training(),
    "width-3001-gelu": lambda folder: mlp(folder, [1001, 3001, 3001, 7], 50, "gelu").training(),
    "batch-1": lambda folder: mlp(folder, [300, 500, 300, 10], 1).training(),
    "batch-7": lambda folder: mlp(folder, [300, 500, 300, 10], 7).training(),
    "batch-4096": lambda folder: mlp(folder, [300, 500, 300, 10], 4096).training(),
    "batch-40960": lambda folder: mlp(folder, [30, 100, 100, 10], 40960).training(),
    "vocabulary-50000": lambda folder: gpt(folder, 4, vocab=50_000, context=64, width=96, layers=2, heads=3).training(),
    "context-1000": lambda folder: gpt(folder, 1, vocab=100, context=1000, width=120, layers=2, heads=5).training(),
    "mlp-700": lambda folder: mlp(folder, [450, 700, 330, 20], 200, "gelu").training(),
    "mlp-2200": lambda folder: mlp(folder, [1450, 2200, 1050, 20], 200, "gelu").training(),
    "gpt-200": lambda folder: gpt(folder, 5, vocab=900, context=150, width=200, layers=3, heads=4).training(),
    "gpt-560": lambda folder: gpt(folder, 5, vocab=5000, context=150, width=560, layers=4, heads=7).training(),
    "strided": lambda folder: convolutions(folder, 45, 20, *STRIDED).training(),
    "strided-large": lambda folder: convolutions(folder, 141, 20, *STRIDED).training(),
    "grouped": lambda folder: convolutions(folder, 20, 20, *GROUPED).training(),
    "grouped-large": lambda folder: convolutions(folder, 63, 20, *GROUPED).training(),
    "depthwise": lambda folder: convolutions(folder, 40, 20, *separable(24)).training(),
    "depthwise-large": lambda folder: convolutions(folder, 126, 20, *separable(24)).training(),
    "odd-channels": lambda folder: convolutions(folder, 31, 7, *ODD_CHANNELS).training(),
    "augment-32": lambda folder: augmented(folder, 32, 64),
    "augment-224": lambda folder: augmented(folder, 224, 16),
    "table-2000": lambda folder: wide_table(folder, 2000, 64),
    "eval-mlp": lambda folder: mlp(folder, [300, 500, 300, 10], 1000, rows=200_000).inference("eval"),
    "eval-10000-classes": lambda folder: mlp(folder, [100, 128, 10_000], 1000, rows=200_000).inference("eval"),
    "top3-10000-classes": lambda folder: mlp(folder, [100, 128, 10_000], 1000, rows=200_000).inference("predict", 3),
    "predict-mlp": lambda folder: mlp(folder, [300, 500, 300, 10], 1000, rows=200_000).inference("predict"),
} | {name: with_optimizer(name) for name in OPTIMIZERS}
