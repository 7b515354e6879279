"""Writes three small datasets of 130 examples whose batches differ in how many targets they count."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

EXAMPLES = 130


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parent / "training"
    tokens = rng.integers(0, 7, (EXAMPLES, 9), dtype=np.int16)
    is_padding = np.arange(9) >= rng.integers(1, 10, (EXAMPLES, 1))
    save_file({"x": tokens, "y": np.where(is_padding, -100, (tokens + 1) % 7)}, folder / "tokens.safetensors")

    images = rng.normal(size=(EXAMPLES, 1, 3, 4)).astype(np.float32)
    save_file({"x": images, "y": (images[:, 0] > 0.5).astype(np.int16)}, folder / "masks.safetensors")
    save_file({"x": images, "y": (images[:, 0, 0, 0] > 0.5).astype(np.int16)}, folder / "images.safetensors")


if __name__ == "__main__":
    main()
