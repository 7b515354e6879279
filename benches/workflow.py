"""Times the workflow side of the engine, beside Tango and DVC and a sweep in PyTorch.

    python -m venv .venv/workflow && .venv/workflow/bin/pip install ai2-tango dvc
    python benches/workflow.py --peers .venv/workflow/bin --housing housing.csv [SECTION...]

Every figure is the wall time of whole commands in fresh folders: the median of `--repeats` for the
engine, and one cold and the best of three cached runs for a peer. `--scale 0.1` is a quick check.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import Finished, engine_binary, print_header, print_row, run, run_script, write_steps

Steps = dict[str, Any]
Needs = Callable[[int], list[int]]

# For each step, the steps that it needs.
SHAPES: dict[str, Needs] = {
    "chain": lambda step: [step - 1] if step else [],
    "fan": lambda step: [0] if step else [],
    "ladder": lambda step: [step // 2 * 2 - 2, step // 2 * 2 - 1] if step > 1 else [],
}


def shell_step(script: str, inputs: dict[str, Any]) -> dict[str, Any]:
    return {"type": "shell_step", "shell_command": ["sh", "-c", script], "inputs": inputs}


def trivial_steps(count: int, needs: Needs) -> Steps:
    """Each step writes other bytes, so that none is spared by deduplication."""
    inputs = ({f"s{need}": {"ref": f"s{need}"} for need in needs(step)} for step in range(count))
    return {f"s{step}": shell_step(f'echo {step} > "$ENGINE_OUTPUT/out"', refs) for step, refs in enumerate(inputs)}


@contextmanager
def project(steps: Steps) -> Iterator[None]:
    """Works in a fresh folder that holds this pipeline."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_steps(Path(), steps)
        yield


def statuses(finished: Finished) -> list[str]:
    return [step["status"] for step in finished.last_json_line()["steps"].values()]


@dataclass
class Bench:
    engine: str
    peers: Path | None
    housing: Path | None
    scale: float
    repeats: int

    def sized(self, size: int) -> int:
        return max(2, round(size * self.scale))

    def run(self, expected: str, *flags: str) -> Finished:
        finished = run([self.engine, "run", "pipeline.json", "--json", *flags])
        assert set(statuses(finished)) == {expected}
        return finished

    def median(self, measure: Callable[[int], Finished]) -> Finished:
        all_runs = [measure(repeat) for repeat in range(self.repeats)]
        return Finished(statistics.median(r.seconds for r in all_runs), max(r.peak_mb for r in all_runs), "")

    def cold(self) -> Finished:
        return self.median(lambda repeat: self.run("ran", "-w", f"cold{repeat}" if repeat else ".engine"))

    def cached(self) -> Finished:
        return self.median(lambda _: self.run("cached"))


def tango(count: int, needs: Needs) -> list[str]:
    steps = {
        f"s{step}": {
            "type": "shell_step",
            "shell_command": ["sh", "-c", f"echo {step} > out{step}"],
            "step_extra_dependencies": [{"type": "ref", "ref": f"s{need}"} for need in needs(step)],
        }
        for step in range(count)
    }
    Path("tango.json").write_text(json.dumps({"steps": steps}))
    return ["tango", "--log-level", "error", "run", "tango.json", "-w", f"local://{Path.cwd()}/workspace"]


def dvc(count: int, needs: Needs) -> list[str]:
    stages = {
        f"s{step}": {
            "cmd": f"echo {step} > out{step}",
            "deps": [f"out{n}" for n in needs(step)],
            "outs": [f"out{step}"],
        }
        for step in range(count)
    }
    Path("dvc.yaml").write_text(json.dumps({"stages": stages}))
    Path(".dvc").mkdir()
    settings = ["no_scm = true", "analytics = false", "check_update = false", f"site_cache_dir = {Path.cwd()}/site"]
    Path(".dvc/config").write_text("\n".join(["[core]", *settings]))
    return ["dvc", "repro", "--quiet"]


def peers(bench: Bench) -> None:
    """100 trivial shell steps. Targets: 10x the faster peer cold, and 30x cached."""
    count = bench.sized(100)
    print_header("Steps", "Run", "engine, s", "Tango, s", "DVC, s", "Ratio")
    for shape in ("chain", "fan"):
        with project(trivial_steps(count, SHAPES[shape])):
            columns = [(bench.cold().seconds, bench.cached().seconds)]
        for prepare in (tango, dvc) if bench.peers else ():
            with project({}):
                program, *arguments = prepare(count, SHAPES[shape])
                command = [f"{bench.peers}/{program}", *arguments]
                cold, *cached = (run(command, {"DVC_NO_ANALYTICS": "1"}).seconds for _ in range(4))
                assert len(list(Path().glob("out*"))) == count
            columns.append((cold, min(cached)))
        for name, (ours, *theirs) in zip(("cold", "cached"), zip(*columns)):
            beside = [*(f"{seconds:.2f}" for seconds in theirs), f"{min(theirs) / ours:.1f}x"] if theirs else ["-"] * 3
            print_row(f"{shape} of {count}", name, f"{ours:.4f}", *beside)


def graphs(bench: Bench) -> None:
    """Large graphs. Targets: 10,000 steps cached in under 1 s and 200 MB, and linear time."""
    print_header("Steps", "Cold, s", "Cached, s", "Cached, us a step", "Cached, MB")
    for (shape, needs), count in itertools.product(SHAPES.items(), (bench.sized(1000), bench.sized(10_000))):
        with project(trivial_steps(count, needs)):
            cold, cached = bench.run("ran"), bench.cached()
        times = f"{cold.seconds:.1f}", f"{cached.seconds:.3f}", f"{cached.seconds / count * 1e6:.0f}"
        print_row(f"{shape} of {count}", *times, f"{cached.peak_mb:.0f}")


def inputs(bench: Bench) -> None:
    """Large unchanged inputs. Target: a cached run in under 300 ms."""
    noise = random.Random(0).randbytes(1_000_000)

    def one_file(data: Path) -> str:
        with data.open("wb") as file:
            file.writelines(itertools.repeat(noise, bench.sized(2000)))
        return f"one file of {bench.sized(2000)} MB"

    def many_files(data: Path) -> str:
        for index in range(bench.sized(50_000)):
            (data / str(index % 10)).mkdir(parents=True, exist_ok=True)
            (data / str(index % 10) / f"{index}.png").write_bytes(noise[index : index + 2500])
        return f"{bench.sized(50_000)} files of 2.5 kB"

    print_header("Input", "Cold, s", "Cached, ms")
    for write in (one_file, many_files):
        with project({"read": shell_step(":", {"data": "data"})}):
            name = write(Path("data"))
            print_row(name, f"{bench.run('ran').seconds:.2f}", f"{bench.cached().seconds * 1000:.1f}")


def history(bench: Bench) -> None:
    """A workspace with 10,000 runs. Target: `runs` and `status` feel instant."""
    count = bench.sized(10_000)

    def milliseconds(command: str) -> float:
        return bench.median(lambda _: run([bench.engine, *command.split()])).seconds * 1000

    print_header(f"With {count} runs stored", "ms")
    with project(trivial_steps(3, SHAPES["chain"])):
        for _ in range(count):
            subprocess.run([bench.engine, "run", "pipeline.json"], capture_output=True, check=True)
        for command in ("runs", "status pipeline.json -o steps.s1.params.x=1", "show s2", "run pipeline.json", "gc"):
            print_row(command.split()[0], f"{milliseconds(command):.1f}")


def crowd(bench: Bench) -> None:
    """Eight processes on one pipeline, with gc beside them. Target: all succeed, and each step runs once."""
    count, cleanings = bench.sized(100), 0
    with project(trivial_steps(count, SHAPES["ladder"])), ThreadPoolExecutor(8) as pool:
        started = time.perf_counter()
        calls = [pool.submit(run, [bench.engine, "run", "pipeline.json", "--json"]) for _ in range(8)]
        while not all(call.done() for call in calls):
            run([bench.engine, "gc", "--max-size", "0"])
            cleanings += 1
        seconds = time.perf_counter() - started
    ran = sum(statuses(call.result()).count("ran") for call in calls)
    print_header("Steps", "Times that a step ran", "Times that gc ran", "Seconds")
    print_row(str(count), str(ran), str(cleanings), f"{seconds:.2f}")


def sweep(bench: Bench) -> None:
    """A 24-point sweep on the California housing table. Target: 5x one PyTorch process."""
    if bench.housing is None:
        return print("Skipped: it needs --housing.")
    rates, widths, seeds = [0.001, 0.002, 0.003, 0.006], [[64, 64], [128, 128], [128, 128, 128]], [1, 2]
    data = {"path": str(bench.housing), "target": "median_house_value", "splits": {"train": 0.8, "test": 0.2}}
    recipe: dict[str, Any] = {
        "model": {"type": "mlp"},
        "optimizer": {"type": "adamw"},
        "lr_scheduler": {"type": "cosine", "warmup_steps": 100},
        "train_dataloader": {"batch_size": 128},
        "train_epochs": bench.sized(40),
    }
    grid = {"optimizer.learning_rate": rates, "model.hidden": widths, "seed": seeds}
    steps = {
        "data": {"type": "data::table", **data},
        "model": {"type": "train", "dataset": {"ref": "data"}, "sweep": grid, **recipe},
        "score": {"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "test"},
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "rmse"},
    }
    recipes = [
        recipe | {"model": {"hidden": hidden}, "optimizer": {"learning_rate": rate}, "seed": seed}
        for rate, hidden, seed in itertools.product(rates, widths, seeds)
    ]
    with project(steps):
        ours = bench.run("ran")
        best = json.loads(Path(ours.last_json_line()["steps"]["best"]["path"], "metrics.json").read_text())
    theirs = run_script("torch_sweep.py", json.dumps(data), json.dumps(recipes))
    print_header("Sweep", "Seconds", "Best RMSE", "Ratio")
    print_row("engine", f"{ours.seconds:.1f}", f"{best['rmse']:.0f}", f"{theirs.seconds / ours.seconds:.1f}x")
    print_row("PyTorch", f"{theirs.seconds:.1f}", f"{theirs.last_json_line():.0f}", "")


def main() -> None:
    def absolute(path: str) -> Path:
        return Path(path).absolute()

    sections = {section.__name__: section for section in (peers, graphs, inputs, history, crowd, sweep)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(sections)} (default: all)")
    parser.add_argument("--peers", type=absolute, help="the folder of the programs tango and dvc")
    parser.add_argument("--housing", type=absolute, help="housing.csv, from github.com/ageron/handson-ml2")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every size")
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    names = options.pop("sections") or list(sections)
    if unknown := set(names) - set(sections):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    bench = Bench(str(absolute(engine_binary())), **options)
    for name in names:
        print(f"\n{sections[name].__doc__}\n", flush=True)
        sections[name](bench)


if __name__ == "__main__":
    main()
