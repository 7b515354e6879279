"""Measures how far int16 and bf16 move the weight gradients of public checkpoints from those in f32.

A gradient is what one long step of plain SGD changes. The text is this repository's manual.
"""

import argparse
import csv
import json
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from processes import BENCHES, engine_binary, print_header, print_row, run, write_steps
from workloads import Spec

TEXT: Spec = {"type": "data::text", "path": "manual.txt", "context": 256}
SENTENCES: Spec = {"type": "data::table", "path": "sentences.csv", "target": "has_comma", "text": ["sentence"]}
CHECKPOINTS = {
    "sentence-transformers/all-MiniLM-L6-v2": (SENTENCES, 32),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (TEXT, 2),
    "distilbert/distilgpt2": (TEXT, 2),
}


def write_data(folder: Path) -> None:
    text = "\n".join(page.read_text() for page in sorted(BENCHES.parent.glob("docs/*.md")))
    (folder / "manual.txt").write_text(text)
    with (folder / "sentences.csv").open("w") as file:
        sentences = sorted(set(re.findall(r"[A-Z][a-z ,]{30,200}\.", text)))
        csv.writer(file).writerows([("sentence", "has_comma"), *((it, "," in it) for it in sentences)])


def weights_after(binary: str, folder: Path, name: str, precision: str, updates: int) -> dict[str, NDArray[np.float32]]:
    data, batch = CHECKPOINTS[name]
    model = {
        "type": "train",
        "dataset": {"ref": "data"},
        "model": {"type": "pretrained", "path": f"hf://{name}"},
        "optimizer": {"type": "sgd", "learning_rate": 1000, "momentum": 0},
        "train_dataloader": {"batch_size": batch},
        "train_steps": updates,
        "shards": 1,
        "precision": precision,
    }
    pipeline = write_steps(folder, {"data": data, "model": model})
    finished = run([binary, "run", str(pipeline), "-w", str(folder / "workspace"), "--json"])
    return load_file(Path(json.loads(finished.stdout)["steps"]["model"]["path"], "model.safetensors"))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    binary = engine_binary()
    print_header("Relative error of a matrix's gradient", "int16, median", "worst", "bf16, median", "worst")
    for name in CHECKPOINTS:
        with tempfile.TemporaryDirectory() as place:
            write_data(folder := Path(place))
            first, exact = (weights_after(binary, folder, name, "f32", updates) for updates in (0, 1))
            matrices, cells = [key for key in first if first[key].ndim == 2 and (first[key] != exact[key]).any()], []
            for precision in ("int16", "bf16"):
                found = weights_after(binary, folder, name, precision, 1)
                errors = [
                    float(np.linalg.norm(found[key] - exact[key]) / np.linalg.norm(first[key] - exact[key]))
                    for key in matrices
                ]
                cells += [statistics.median(errors), max(errors)]
        print_row(name, *(f"{cell:.2g}" for cell in cells))


if __name__ == "__main__":
    main()
