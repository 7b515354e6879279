"""Times the Python package: importing it, trivial steps beside Tango, and predicting beside PyTorch.

    maturin build --release && pip install target/wheels/*.whl
    python benches/package.py --tango VENV/bin/tango

A pipeline's figures are the wall times of whole processes: one cold run, and the best of five cached ones.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

import engine
from processes import print_header, print_row

STEPS = "from {} import step\n\n@step()\ndef add(a: int, b: int) -> int:\n    return a + b\n"
SCRIPT = "import engine\nengine.run('pipeline.json', include_package=['lab'], quiet=True)"


def seconds_of(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def best_of(work: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(work, number=number, repeat=5)) / number


def steps(tango: str | None, count: int) -> None:
    own, arguments = str(Path(sys.executable).with_name("engine")), ["run", "pipeline.json", "-i", "lab"]
    ways = {"Command": [own, *arguments], "Script": [sys.executable, "-c", SCRIPT]}
    ways |= {"Tango": [tango, "--log-level", "error", *arguments, "-w", "workspace"]} if tango else {}
    print_header(f"{count} steps, seconds", *ways)
    for shape, need in (("Chain", lambda at: at - 1), ("Fan", lambda at: 0)):
        refs = [1, *({"type": "ref", "ref": f"s{need(at)}"} for at in range(1, count))]
        pipeline = {"steps": {f"s{at}": {"type": "add", "a": ref, "b": at + 1} for at, ref in enumerate(refs)}}
        times = []
        for way, command in ways.items():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                Path("lab.py").write_text(STEPS.format("tango" if way == "Tango" else "engine"))
                Path("pipeline.json").write_text(json.dumps(pipeline))
                times.append((seconds_of(command), min(seconds_of(command) for _ in range(5))))
        for name, row in zip(("cold", "cached"), zip(*times)):
            print_row(f"{shape}, {name}", *(f"{it:.3f}" + f" ({row[-1] / it:.0f}x)" * bool(tango) for it in row))


def predicting(widths: list[int], rows: int) -> None:
    x = np.random.default_rng(0).standard_normal((rows, widths[0]), np.float32)
    frame = pd.DataFrame(x).add_prefix("x")
    table = frame[:5000].assign(y=x[:5000, : widths[-1]].argmax(1))
    data = engine.Step("data::table", path=table, target="y", task="classification")
    step = engine.Step("train", dataset=data, model={"type": "mlp", "hidden": widths[1:-1]}, optimizer="adamw")
    step.fields["train_epochs"] = 2
    result = engine.run(step, quiet=True)[step]
    model, weights = engine.load(result), load_file(result.path / "model.safetensors")
    layers = [it for pair in zip(widths, widths[1:]) for it in (torch.nn.Linear(*pair), torch.nn.ReLU())][:-1]
    names = sorted({name.rpartition(".")[0] for name in weights})
    for layer, name in zip(layers[::2], names):
        layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    net, mean, std = torch.nn.Sequential(*layers), torch.tensor(x[:5000].mean(0)), torch.tensor(x[:5000].std(0))

    @torch.inference_mode()
    def in_pytorch(given: np.ndarray, batch: int) -> torch.Tensor:
        return torch.cat([net((it - mean) / std).softmax(1) for it in torch.from_numpy(given).split(batch)])

    assert np.abs(in_pytorch(x[:100], 100).numpy() - model.predict_proba(x[:100])).max() < 1e-2
    name = "-".join(map(str, widths))
    one = [best_of(partial(it, x[:1]), 2000) for it in (model.predict_proba, partial(in_pytorch, batch=1))]
    print_row(name, "One row, us", *(f"{it * 1e6:.0f}" for it in one), f"{one[1] / one[0]:.1f}")
    theirs = min(best_of(partial(in_pytorch, x, batch)) for batch in (1024, 8192, 65536))
    for form, work in (("an array", partial(model.predict_proba, x)), ("a DataFrame", partial(model.predict, frame))):
        ours = best_of(work)
        print_row(name, f"{rows:,} rows of {form}, s", f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tango", help="the program of Tango 1.3.2")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    timed = "import time; t = time.perf_counter(); import engine; engine.{}; print(time.perf_counter() - t)"
    for name in ("__name__", "run"):
        printed = (subprocess.check_output([sys.executable, "-c", timed.format(name)]) for _ in range(5))
        print(f"`import engine` and `engine.{name}`: {min(map(float, printed)) * 1000:.1f} ms")
    steps(args.tango, args.steps)
    print_header("MLP", "Input", "engine", "PyTorch", "Ratio")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for widths in ([64, 128, 10], [20, 256, 256, 3]):
            predicting(widths, args.rows)


if __name__ == "__main__":
    main()
