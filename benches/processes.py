"""Running the engine and its peers as processes, with their time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCHES = Path(__file__).resolve().parent


@dataclass
class Finished:
    seconds: float
    peak_mb: float
    stdout: str

    def last_json_line(self) -> Any:
        return json.loads(self.stdout.splitlines()[-1])


def output_of(command: list[str], env: dict[str, str] | None = None) -> str:
    """Runs to the end; a failure stops the benchmark with the command's own message."""
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def run(command: list[str], env: dict[str, str] | None = None) -> Finished:
    """The same with its time and memory."""
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts at its parent's, which here holds datasets. GNU time is a small parent.
        peak = Path(folder, "peak")
        start = time.perf_counter()
        stdout = output_of(["time", "-f", "%M", "-o", str(peak), *command], env)
        return Finished(time.perf_counter() - start, int(peak.read_text()) * 1024 / 1e6, stdout)


def write_steps(folder: Path, steps: dict[str, Any]) -> Path:
    path = folder / "pipeline.json"
    path.write_text(json.dumps({"steps": steps}))
    return path


def run_cold(binary: str, folder: Path) -> Finished:
    """Runs the folder's pipeline in a fresh workspace."""
    with tempfile.TemporaryDirectory() as workspace:
        return run([binary, "run", str(folder / "pipeline.json"), "-w", workspace])


def run_script(script: str, *arguments: str, env: dict[str, str] | None = None) -> Finished:
    return run([sys.executable, str(BENCHES / script), *arguments], env)


def engine_binary(features: str = "") -> str:
    """$ENGINE_BINARY, or else a fresh release build."""
    if given := os.environ.get("ENGINE_BINARY"):
        return given
    build = ["cargo", "build", "--release", "--bin", "engine", "--features", features]
    subprocess.run(build, cwd=BENCHES.parent, check=True)
    return str(BENCHES.parent / "target" / "release" / "engine")


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
