"""Times `engine report` on many long runs, and the page in Chromium.

    python benches/report.py ENGINE FOLDER

Four small models are trained for real. Each of the runs is then a `shell_step` that copies one of their
histories with a spike at an update of its own, so no two files are alike. FOLDER needs 2.5 GB. A second call
finds the runs there.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import sync_playwright

RUNS, UPDATES, RATES = 200, 100_000, [0.00003, 0.0001, 0.0003, 0.001]
DIGITS = Path(__file__).resolve().parent.parent / "examples/data/digits.csv"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def make_runs(engine: Callable[..., str], folder: Path) -> None:
    data = {"type": "data::table", "path": str(DIGITS), "target": "digit", "task": "classification"}
    model = {
        "type": "train",
        "dataset": {"ref": "data"},
        "model": {"type": "mlp", "hidden": [8], "dropout": 0.1},
        "optimizer": {"type": "adamw"},
        "lr_scheduler": "cosine",
        "train_steps": UPDATES,
        "sweep": {"optimizer.learning_rate": RATES},
    }
    (folder / "train.json").write_text(json.dumps({"steps": {"data": data, "model": model}}))
    trained = json.loads(engine("run", "train.json", "-w", "trained", "--json"))["steps"]
    results = [step["path"] for name, step in trained.items() if name != "data"]
    for run in range(RUNS):
        spike = f'{(run + 1) * UPDATES // (RUNS + 1)}s/"loss":[^,]*/"loss":{3 + run % 7}/'
        copy = 'cd "$ENGINE_INPUT_MODEL"; sed "$0" history.jsonl > "$ENGINE_OUTPUT/history.jsonl"'
        inputs = {"model": results[run % len(results)]}
        step = {"type": "shell_step", "shell_command": ["sh", "-c", copy, spike], "inputs": inputs}
        (folder / "copy.json").write_text(json.dumps({"steps": {"model": step}}))
        engine("run", "copy.json", "-n", f"run-{run}")


def measure(name: str, action: Callable[[], object]) -> None:
    def once() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    print(f"{name}: {statistics.median(once() for _ in range(3)):.2f} s")


def main(binary: Path, folder: Path) -> None:
    def engine(*arguments: str) -> str:
        return subprocess.run([binary, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

    if not (folder / ".engine/names" / f"run-{RUNS - 1}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make_runs(engine, folder)
    measure("write", lambda: engine("report", "--all"))
    histories = sum(path.stat().st_size for path in folder.glob(".engine/results/*/files/history.jsonl"))
    print(f"{histories / 1e9:.1f} GB of histories in a page of {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        measure("open", lambda: (page.goto((folder / "report.html").as_uri()), page.evaluate(PAINTED)))
        places = iter(range(40, 200, 20))

        def hover() -> None:
            page.locator(".u-over").first.hover(position={"x": next(places), "y": 60})
            page.evaluate(PAINTED)

        measure("hover", hover)
        measure("redraw the charts", lambda: page.evaluate(f"drawCharts(), {PAINTED}"))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
