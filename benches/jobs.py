"""Times whole pipelines, cold, beside the same jobs in PyTorch, and prints the ratios and scores.

The pipelines and their scores.json are in the folder $ENGINE_PIPELINES. Pretrained weights are downloaded
before the clock starts, for both sides.
"""

import argparse
import json
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from processes import Finished, engine_binary, print_header, print_row, run, run_script

PIPELINES = Path(os.environ.get("ENGINE_PIPELINES", "../shared/pipelines")).resolve()
FASHION = "/usr/share/datasets/fashion-mnist"


@cache
def scores() -> dict[str, Any]:
    return dict(json.loads((PIPELINES / "scores.json").read_text()))


def run_job(binary: str, name: str, fashion: str = FASHION) -> tuple[Finished, float]:
    """The engine's cold run, and its score."""
    pipeline = PIPELINES / f"{name}.json"
    with tempfile.TemporaryDirectory() as workspace:
        command = [binary, "run", str(pipeline), "-w", workspace, "--json"]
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
    args = parser.parse_args()
    binary = engine_binary()

    print_header("job", "engine s", "PyTorch s", "ratio", "engine MB", "PyTorch MB", "metric", "engine", "PyTorch")
    for name in args.jobs:
        (ours, our_score), metric = run_job(binary, name, args.fashion), scores()[name]["metric"]
        theirs = run_script("torch_jobs.py", name, "--fashion", args.fashion, env={"ENGINE_PIPELINES": str(PIPELINES)})
        print_row(
            name,
            *(f"{value:.3g}" for value in (ours.seconds, theirs.seconds, theirs.seconds / ours.seconds)),
            *(f"{side.peak_mb:.0f}" for side in (ours, theirs)),
            metric,
            *(f"{value:.5g}" for value in (our_score, theirs.last_json_line()[metric])),
        )


if __name__ == "__main__":
    main()
