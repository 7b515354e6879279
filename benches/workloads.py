"""The training workloads that the engine and its peers are timed on.

All use f32, cross-entropy, AdamW (lr 1e-3, weight decay 0.01) and a fresh batch every update.
`batch` is the number of examples in one update, over all replicas. `pool` is the number of different batches.
"""

import math
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Spec = dict[str, Any]

WORKLOADS: dict[str, Spec] = {
    # ReLU between layers.
    "tabular": {"kind": "mlp", "sizes": [32, 64, 64, 2], "batch": 64, "pool": 4096, "steps": 2000},
    "mlp": {"kind": "mlp", "sizes": [784, 512, 256, 10], "batch": 128, "pool": 512, "steps": 600},
    # Per entry of `channels`: 3x3 same-padded convolution, ReLU, 2x2 max pool. Then two dense layers.
    "cnn": {
        "kind": "cnn",
        "image": [1, 28, 28],
        "channels": [32, 64],
        "hidden": 128,
        "classes": 10,
        "batch": 128,
        "pool": 128,
        "steps": 100,
    },
    # Pre-norm decoder, no biases, GELU, tied embeddings, gradient norm clipped to 1.
    "gpt": {
        "kind": "gpt",
        "vocab": 65,
        "context": 64,
        "width": 128,
        "layers": 4,
        "heads": 4,
        "batch": 12,
        "pool": 256,
        "steps": 100,
    },
    "gpt-large": {
        "kind": "gpt",
        "vocab": 65,
        "context": 256,
        "width": 384,
        "layers": 6,
        "heads": 6,
        "batch": 8,
        "pool": 64,
        "steps": 8,
    },
}

# A round of these takes some tenths of a second there.
STEPS_ON_A_CARD = {"tabular": 5120, "mlp": 2560, "cnn": 500, "gpt": 300, "gpt-large": 64}


def flops(spec: Spec) -> int:
    """Of one update's matrix products, if convolutions are direct, no zero is skipped and half of attention is."""
    if spec["kind"] == "gpt":
        width, context = spec["width"], spec["context"]
        layers = [0, context * width * (spec["layers"] * (12 * width + context) + spec["vocab"])]
    else:
        layers, sizes = [], spec.get("sizes", [])
        if spec["kind"] == "cnn":
            channels, height, width = spec["image"]
            for out in spec["channels"]:
                layers.append(height * width * 9 * channels * out)
                channels, height, width = out, height // 2, width // 2
            sizes = [channels * height * width, spec["hidden"], spec["classes"]]
        layers += [fan_in * fan_out for fan_in, fan_out in pairwise(sizes)]
    # The first layer's input needs no gradient.
    return int(2 * spec["batch"] * (3 * sum(layers) - layers[0]))


def pool(spec: Spec) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """(inputs, labels) batches that can be learned, and are too many to learn by heart.

    Noise with random labels would soon leave ReLU mostly zeros, which the engine skips.
    """
    rng, size = np.random.default_rng(0), (spec["pool"], spec["batch"])
    if spec["kind"] == "gpt":
        # Each token has four likely successors.
        vocab = spec["vocab"]
        successors, tokens = rng.integers(0, vocab, (vocab, 4)), rng.integers(0, vocab, (*size, spec["context"] + 1))
        for at in range(spec["context"]):
            likely = successors[tokens[..., at], rng.integers(0, 4, size)]
            tokens[..., at + 1] = np.where(rng.random(size) < 0.9, likely, tokens[..., at + 1])
        return [(t[:, :-1].copy(), t[:, 1:].copy()) for t in tokens]
    shape, classes = (
        (spec["sizes"][:1], spec["sizes"][-1]) if spec["kind"] == "mlp" else (spec["image"], spec["classes"])
    )
    # Each class is a cloud about a point of its own, and the clouds overlap.
    centres = rng.standard_normal((classes, *shape), dtype=np.float32) * 2 / math.sqrt(math.prod(shape))
    labels = rng.integers(0, classes, size)
    return [((centres - centres.mean(0))[y] + rng.standard_normal((len(y), *shape), np.float32), y) for y in labels]


def ms_per_update(update: Callable[[int], None], finish: Callable[[], object], steps: int, rounds: int = 5) -> float:
    """Median over `rounds` of the mean time of `steps` updates, after one untimed round."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for step in range(steps):
            update(step)
        finish()
        times.append((time.perf_counter() - start) * 1e3 / steps)
    return statistics.median(times[1:])
