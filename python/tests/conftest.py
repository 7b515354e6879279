"""Tests of the installed package. Each has a project folder of its own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
COMMAND = str(Path(sys.executable).with_name("engine"))


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def pipeline(self, **steps):
        self.write("pipeline.json", json.dumps({"steps": steps}, indent=1))

    def start(self, *command, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | variables, **pipes)

    def call(self, *command, status=0, **variables):
        child = self.start(*command, **variables)
        self.stdout, self.stderr = child.communicate(timeout=300)
        assert child.returncode == status, self.stderr
        return self.stdout

    def engine(self, *arguments, **options):
        return self.call(COMMAND, *arguments, **options)

    def run(self, *arguments, **options):
        return json.loads(self.engine("run", "--json", *arguments, **options))["steps"]

    def script(self, name, **options):
        return self.call(sys.executable, name, **options)

    def wait_for(self, pattern):
        deadline = time.monotonic() + 60
        while not list(self.folder.glob(pattern)):
            assert time.monotonic() < deadline, pattern
            time.sleep(0.02)


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in [name for name in os.environ if name.startswith("ENGINE_")]:
        monkeypatch.delenv(name)
    return Project(folder)


@pytest.fixture
def digits():
    return str(REPOSITORY / "examples/data/digits.csv")
