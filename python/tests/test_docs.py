"""The examples in the manual, and the notebook."""

import re
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
from conftest import REPOSITORY


def follow(project, page):
    shutil.copytree(REPOSITORY / "examples", "examples")
    blocks = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', (REPOSITORY / page).read_text(), re.M | re.S)
    for language, title, text in blocks:
        if title:
            project.write(title, text)
        elif language == "sh":
            project.call("sh", "-ec", text, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin")


def test_the_tour(project):
    follow(project, "docs/python.md")
    assert float(project.script("tour.py").split()[0]) > 0.94
    project.script("tour.py")
    assert "running" not in project.stderr


def test_the_guide_to_steps(project, digits):
    follow(project, "docs/python-steps.md")
    assert (pd.read_csv("predictions.csv").label == pd.read_csv(digits).digit).mean() > 0.97


def test_the_notebook_draws_its_progress_and_is_cached_in_a_new_kernel(project):
    shutil.copytree(REPOSITORY / "examples", "examples")

    def outputs(*further):
        notebook = nbformat.read("examples/python/digits.ipynb", 4)
        notebook.cells += map(nbformat.v4.new_code_cell, further)
        nbclient.execute(notebook, cwd="examples/python", kernel_name="python3")
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    # Only a step that takes a while gets a bar.
    slow = "_ = engine.run(engine.Step('train', dataset=data, model={'type': 'mlp', 'hidden': [256]}, optimizer='sgd', train_steps=30000))"
    first = outputs("assert run['test'].metrics['accuracy'] > 0.93", slow)
    assert "features: running" in str(first) and "<iframe" in str(first)
    assert any(it["output_type"] == "display_data" for it in first)
    failing = "@engine.step\ndef bad():\n    return {}['key']\ntry:\n    bad().result()\nexcept engine.StepError as e:\n    print(e)"
    second = outputs(
        "assert set(run.to_pandas().status) == {'cached'}",
        "FLOOR = 3\nassert engine.run(data)['features'].status == 'ran'",
        failing,
    )
    assert "return {}['key']" in second[-1]["text"]
