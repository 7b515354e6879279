"""Times whole pipelines, cold, beside the same jobs in PyTorch, and prints the ratios and scores.

The pipelines and their scores.json are in the folder $ENGINE_PIPELINES. Pretrained weights are downloaded
before the clock starts, for both sides.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from processes import Finished, engine_binary, print_header, print_row, run, run_script

PIPELINES = Path(os.environ.get("ENGINE_PIPELINES", "../shared/pipelines")).resolve()
FASHION = "/usr/share/datasets/fashion-mnist"


@cache
def scores() -> dict[str, Any]:
    return dict(json.loads((PIPELINES / "scores.json").read_text()))


def run_job(binary: str, name: str, fashion: str = FASHION, settings: Iterable[str] = ()) -> tuple[Finished, float]:
    """The engine's cold run, and its score."""
    pipeline = PIPELINES / f"{name}.json"
    with tempfile.TemporaryDirectory() as workspace:
        command = [binary, "run", str(pipeline), "-w", workspace, "--json"]
        command += [part for setting in settings for part in ("-o", f"steps.model.{setting}")]
        if name.startswith("fashion"):
            command += ["-o", f"steps.data.path={fashion}"]
        source = json.loads(pipeline.read_text())["steps"]["model"]["model"].get("path", "")
        if source.startswith("hf://"):
            from huggingface_hub import snapshot_download

            snapshot_download(source.removeprefix("hf://"), allow_patterns=["*.json", "*.txt", "*.safetensors"])
            run([*command, "--dry-run"])
        finished = run(command)
        metrics = Path(json.loads(finished.stdout)["steps"]["score"]["path"], "metrics.json")
        return finished, json.loads(metrics.read_text())[scores()[name]["metric"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(scores()), help=", ".join(scores()))
    parser.add_argument("--fashion", default=FASHION, help="Fashion-MNIST's folder")
    parser.add_argument("--seeds", type=int, default=0, help="further f32 seeds to give the scores of")
    args = parser.parse_args()
    binary = engine_binary()

    sides = [f"{side} {what}" for side in ("PyTorch", "f32", "int16") for what in ("s", "ratio", "MB", "score")]
    print_header("job", "metric", *sides, *(f"f32 seed {seed + 1}" for seed in range(args.seeds)))
    for name in args.jobs:
        metric = scores()[name]["metric"]
        theirs = run_script("torch_jobs.py", name, "--fashion", args.fashion, env={"ENGINE_PIPELINES": str(PIPELINES)})
        runs = [(theirs, theirs.last_json_line()[metric])]
        runs += [run_job(binary, name, args.fashion, [f"precision={precision}"]) for precision in ("f32", "int16")]
        cells = [
            cell
            for side, score in runs
            for cell in (
                f"{side.seconds:.3g}",
                f"{theirs.seconds / side.seconds:.3g}",
                f"{side.peak_mb:.0f}",
                f"{score:.5g}",
            )
        ]
        others = [run_job(binary, name, args.fashion, [f"seed={seed + 1}"])[1] for seed in range(args.seeds)]
        print_row(name, metric, *cells, *(f"{score:.5g}" for score in others))


if __name__ == "__main__":
    main()
