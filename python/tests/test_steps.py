"""Composing and running steps, what they return, and how they fail."""

import dataclasses
import json
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND

import engine


def in_memory(function, **options):
    """A function inside a test cannot be imported, like one in a notebook."""
    return engine.step(**options)(function)


def test_importing_is_light(project):
    heavy = "{'torch', 'pandas', 'numpy', 'typing', 'engine._native'}"
    project.call(
        sys.executable,
        "-c",
        f"import sys; before = set(sys.modules); import engine; assert not {heavy} & set(sys.modules) - before",
    )
    assert all(getattr(engine, name) for name in engine.__all__) and engine.__version__ in project.engine("--version")


def test_every_way_to_write_a_step_has_the_same_id(project, digits, monkeypatch):
    project.write(
        "lab_ids.py", "import engine\n@engine.step\ndef scale(x: float, by: float = 2.0): return {'y': x * by}"
    )
    monkeypatch.syspath_prepend(project.folder)
    from lab_ids import scale

    data = {"type": "data::table", "path": digits, "target": "digit", "task": "classification"}
    python = {"type": "python", "function": "lab_ids.py:scale", "args": {"x": 3, "by": 2}}
    project.pipeline(data=data, one={"type": "scale", "x": 3.0}, other=python)
    told = project.run("-i", "lab_ids")
    assert told["one"]["id"] == told["other"]["id"]
    for pipeline in (
        "pipeline.json",
        json.loads(Path("pipeline.json").read_text()),
        {"data": data, "one": scale(3), "other": python},
    ):
        run = engine.run(pipeline)
        assert {name: (it.id, it.status) for name, it in run.items()} == {
            name: (it["id"], "cached") for name, it in told.items()
        }
    assert run["one"].metrics == {"y": 6} and run["one"].path == Path(told["one"]["path"])
    assert engine.run("pipeline.json", overrides={"steps.one.x": 4}, name="four")["one"].value == {"y": 8}
    assert engine.Workspace().compare("four/one", f"{run.id}/one")[["args.x", "y"]].values.tolist() == [[4, 8], [3, 6]]
    assert engine.Workspace().runs().loc[0, ["name", "ran", "cached"]].tolist() == ["four", 1, 2]


def test_steps_take_each_others_values_and_sweep(project):
    pair = in_memory(lambda: (pd.DataFrame({"a": [1, 2, 3]}), {"rate": 0.5}), name="pair")()
    weigh = in_memory(lambda rows, settings, power: {"sum": (rows.a**power).sum() * settings["rate"]}, name="weigh")
    swept = weigh(pair[0], pair[1], sweep={"power": range(1, 4)})
    best = engine.Step("select_best", **{"from": swept}, metric="sum", minimize=False)
    run = engine.run([swept, best])
    assert run.compare(swept)[["args.power", "sum"]].values.tolist() == [[1, 3], [2, 7], [3, 18]]
    assert run[best].metrics["sum"] == 18 and run.to_pandas().status.eq("ran").sum() == 5
    assert "weigh[args.power=3]" in run.report().html


@dataclasses.dataclass
class Point:
    x: float
    y: tuple[int, int]


def test_arguments_arrive_as_they_were_given(project):
    show = in_memory(lambda it: repr(it), name="show")
    given = [
        1,
        1.0,
        True,
        "1",
        (1,),
        [1],
        "(1,)",
        {"b": 1, "a": 2},
        {"a": 2, "b": 1},
        {1: 2},
        float("inf"),
        2**70,
        {"$ref": 1},
    ]
    given += [{3}, b"x", np.arange(3), Path("a"), -0.0, None]
    steps = [show(it) for it in given]
    run = engine.run(steps)
    assert [run[it].value for it in steps] == list(map(repr, given))


def test_json_becomes_what_the_annotations_say(project):
    project.write("a.py", """
        from __future__ import annotations
        import dataclasses, pathlib, pandas
        @dataclasses.dataclass
        class Point:
            x: float
            y: tuple[int, int]
        def f(point: Point, path: pathlib.Path, rows: pandas.DataFrame, plain): return repr((point, path.name, rows.a[0].item(), plain))
    """)  # fmt: skip
    project.write("a.csv", "a\n5")
    args = {"point": {"x": 1, "y": [2, 3]}, "path": "a.csv", "rows": "a.csv", "plain": 1.0}
    run = engine.run({"it": {"type": "python", "function": "a.py:f", "args": args}})
    assert run["it"].value == "(Point(x=1.0, y=(2, 3)), 'a.csv', 5, 1.0)"


def test_values_come_back_by_their_types(project):
    import polars
    import pyarrow
    import torch

    def make():
        frame = pd.DataFrame({"a": [1.5, None], "b": pd.Categorical(["x", "y"])}, index=["i", "j"])
        (engine.output() / "plot.txt").write_text("a plot")
        return {
            "frame": frame, "series": frame.a, "array": np.eye(2, dtype="f2"), "tensor": torch.ones(2, dtype=torch.bfloat16),
            "weights": {"z": torch.zeros(1), "a": torch.ones(1)}, "polars": polars.DataFrame({"a": [1]}), "bytes": b"\0",
            "arrow": pyarrow.table({"a": [1]}), "mixed": (1, {2: {3}}, [np.float32(0.5)]), "file": engine.output() / "plot.txt",
            "accuracy": np.float64(0.25), "A/b": None,
        }  # fmt: skip

    result = engine.run(in_memory(make)())["make"]
    value = result.value
    assert (
        value["frame"].index.tolist() == ["i", "j"]
        and value["frame"].b.dtype == "category"
        and value["series"].name == "a"
    )
    assert (
        value["array"].dtype == "f2"
        and value["tensor"].dtype == torch.bfloat16
        and list(value["weights"]) == ["z", "a"]
    )
    assert value["polars"].equals(polars.DataFrame({"a": [1]})) and value["arrow"].equals(pyarrow.table({"a": [1]}))
    assert (value["bytes"], value["mixed"], value["file"].read_text()) == (b"\0", (1, {2: {3}}, [0.5]), "a plot")
    assert result.metrics == {"accuracy": 0.25} and not list(result.path.rglob("*.pickle"))


def test_random_values_survive_the_store(tmp_path):
    from engine._worker import values

    def draw(depth):
        leaves = [None, True, rng.randrange(2**70), rng.random(), 1.0, "é\r\n", b"b", "", float("inf")]
        items = [draw(depth - 1) for _ in range(rng.randrange(4))] if depth else []
        keys = rng.sample(["a", "A", "", "..", "a/b", 1, "1", None, (1, 2), ".value", "value.json"], len(items))
        return rng.choice([items, tuple(items), dict(zip(keys, items)), {1, "x"}, rng.choice(leaves)])

    for seed in range(500):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        value = draw(3)
        folder.mkdir()
        values.save(value, folder)
        assert values.load(folder) == value and type(values.load(folder)) is type(value), seed


def test_only_pickle_stores_other_objects(project):
    with pytest.raises(engine.StepError, match=r"cannot store a `decimal.Decimal` at `a/0`.*DataFrames.*pickle"):
        engine.run(in_memory(lambda: {"a": [__import__("decimal").Decimal(1)]}, name="it")())

    class Own:
        size = 3

    assert in_memory(lambda: Own(), name="it", format="pickle")().result().size == 3


def test_arguments_are_checked_before_anything_runs(project):
    project.write("a.py", "import engine\n@engine.step\ndef fit(rate: float, layers: int = 2): open('../ran', 'w')")
    cases = [
        ({"rat": 1}, "did you mean `rate`?"),
        ({}, "missing argument `rate`"),
        ({"rate": "0.1"}, "takes `float` here"),
    ]
    for args, words in [*cases, ({"rate": 1, "layers": 1.5}, "takes `int` here")]:
        for step in ({"type": "fit"} | args, {"type": "python", "function": "a.py:fit", "args": args}):
            project.pipeline(first={"type": "fit", "rate": 1}, second=step)
            project.engine("run", "-i", "a.py", status=2)
            assert words in project.stderr and "pipeline.json:" in project.stderr and not Path("../ran").exists()
    for step, words in [
        ({"type": "fti"}, "did you mean `fit`?"),
        ({"type": "python", "function": "a.py:fitt"}, "did you mean `fit`?"),
    ]:
        with pytest.raises(engine.PipelineError, match=words):
            engine.run({"it": step}, include_package="a")
    with pytest.raises(engine.PipelineError, match="unexpected keyword argument 'rat'"):
        in_memory(lambda rate: rate)(rat=1)


def test_an_exception_shows_the_users_frames_and_caches_nothing(project):
    def helper(x):
        return 1 / x

    for _ in range(2):
        with pytest.raises(engine.StepError) as caught:
            engine.run({"bad": in_memory(lambda: helper(0), name="bad")(), "good": in_memory(lambda: 1, name="good")()})
        message, run = str(caught.value), caught.value.run
        assert (
            f"test_steps.py:{helper.__code__.co_firstlineno + 1}: ZeroDivisionError" in message
            and "return 1 / x" in message
        )
        assert message.count('File "') == 2 and (run["bad"].status, run["good"].value) == ("failed", 1)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_worker_that_dies_fails_only_its_step(project, deterministic):
    @engine.step(deterministic=deterministic)
    def end(how):
        if how == "exit":
            os._exit(0)
        return os.kill(os.getpid(), getattr(signal, how)) if how.startswith("SIG") else how

    run = engine.run({how: end(how) for how in ("SIGKILL", "SIGSEGV", "exit", "fine")}, jobs=1, check=False)
    assert "SIGKILL" in run["SIGKILL"].error and "SIGSEGV" in run["SIGSEGV"].error
    assert "before the function returned" in run["exit"].error and run["fine"].value == "fine"


def test_a_pool_of_processes_ends_quietly(project):
    code = "import multiprocessing, time\ndef f():\n  with multiprocessing.Pool(2) as pool:\n"
    project.write("a.py", code + "    pool.map_async(time.sleep, [60, 60])\n    time.sleep(0.3)\n  return 1")
    result = engine.run({"it": {"type": "python", "function": "a.py:f"}})["it"]
    assert result.value == 1 and "KeyboardInterrupt" not in result.log


def test_a_step_that_would_never_run_is_refused(project):
    one, first = engine.step(lambda: 1), engine.step(lambda items: items[0])
    with pytest.raises(engine.PipelineError, match="would never be run"):
        engine.run(first({0: one()}))


def test_nothing_in_a_pipeline_ends_the_interpreter(project):
    for text in ("std.range(0, 2147483647)", "local f(x) = f(x + 1); f(0)", "{"):
        project.write("a.jsonnet", text)
        with pytest.raises(engine.PipelineError):
            engine.run("a.jsonnet")
    project.write("a.py", "import engine\ndef f(): pass\nengine.run({'it': {'type': 'python', 'function': 'a.py:f'}})")
    project.script("a.py", status=1)
    assert "__main__" in project.stderr


TANGO = """
    from engine import step, JsonFormat, DillFormat

    @step(version="001", format=JsonFormat())
    def numbers(count: int, start: int = 0):
        return tuple(range(start, start + count))

    @step(name="sum::all", bind=True, skip_id_arguments={"chatty"}, deterministic=True, cacheable=True)
    def total(self, items, chatty: bool = False):
        self.logger.info("adding")
        assert self.work_dir.is_dir()
        return {"sum": sum(items), "both": [1, 2]}

    @step(format=DillFormat("gz"), cacheable=False)
    def fraction(top: int, bottom: int):
        import fractions
        return fractions.Fraction(top, bottom)
"""


def test_a_pipeline_of_tangos_runs_with_another_import(project):
    project.write("lab/__init__.py", "")
    project.write("lab/inner/__init__.py", "from .steps import numbers")
    project.write("lab/inner/steps.py", TANGO)
    project.write("a.jsonnet", """
        local ref(step) = {type: "ref", ref: step};
        {steps: {
          some: {type: "numbers", count: 4, start: 1, step_format: {type: "json"}},
          total: {type: "sum::all", items: ref("some"), chatty: std.extVar("chatty") == "1"},
          part: {type: "fraction", top: ref("some") {key: 2}, bottom: ref("total") {key: "sum"}},
          shown: {type: "print", input: ref("total") {key: "sum"}},
        }}
    """)  # fmt: skip
    assert project.engine("run", "a.jsonnet", "--include-package", "lab", "-D", "chatty=1").startswith("10\n")
    run = engine.run("a.jsonnet", include_package=["lab"], variables={"chatty": "0"})
    assert [run[it].status for it in ("total", "part")] == ["cached", "ran"] and str(run["part"].value) == "3/10"
    assert "adding" in run["total"].log


LONG = """
    import os, sys, time
    import engine

    def count():
        file, done = engine.checkpoints() / "count.txt", 0
        if file.exists():
            done, rate = map(int, file.read_text().split())
        else:
            rate = int(open(os.environ.get("RATE", "rate.txt")).read())
        print("from", done)
        for at in range(done + 1, 7):
            engine.log(at, loss=rate / at)
            if at == 3:
                with engine.saving("count.txt") as path:
                    path.write_text(f"{at} {rate}")
            while at == 4 and not os.path.exists(GO):
                time.sleep(0.2)
                open(GO + ".waiting", "w").close()
        return rate

    if __name__ == "__main__":
        count() if "ENGINE_OUTPUT" in os.environ else engine.run("pipeline.json")
"""


@pytest.mark.parametrize("kind", ["python", "shell"])
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL", "edit"])
def test_checkpoints_and_curves_outlast(project, kind, how):
    go = project.folder.parent / "go"
    project.write(
        "long.py",
        LONG.replace("GO", f"{str(go.parent)!r} + os.sep + name").replace(
            "import engine", "import engine\n    name = 'go'"
        ),
    )
    project.write("rate.txt", "12")
    shell = {
        "type": "shell_step",
        "shell_command": [sys.executable, "long.py"],
        "env": {"RATE": str(project.folder / "rate.txt")},
    }
    project.pipeline(long=shell if kind == "shell" else {"type": "python", "function": "long.py:count"})
    child = project.start(sys.executable, "long.py") if how == "SIGINT" else project.start(COMMAND, "run")
    project.wait_for("../go.waiting")
    project.engine("tensorboard")
    assert list(project.folder.glob("tensorboard/**/events.*")) and '"curves"' in engine.Workspace().report().html
    child.send_signal(signal.SIGINT if how == "SIGINT" else signal.SIGKILL)
    said = child.communicate()[1]
    assert how != "SIGINT" or "KeyboardInterrupt" in said and engine.Workspace().run()["long"].status == "interrupted"

    go.touch()
    rate = 24 if how == "edit" else 12
    project.write("rate.txt", str(rate))
    result = engine.run("pipeline.json")["long"]
    assert ("from 3" in result.log) == (how != "edit")
    assert (result.path / "history.jsonl").read_text().count("\n") == 6
    assert result.history().loss.tolist() == [rate / at for at in range(1, 7)]
    # Only the first attempt has read this file.
    project.write("rate.txt", "36")
    assert engine.run("pipeline.json")["long"].history().loss[1] == 36


def test_a_table_with_another_separator_is_refused_by_name(project):
    project.write("rows.csv", "a;b\n1;2\n")

    @engine.step
    def count(rows: pd.DataFrame):
        return len(rows)

    with pytest.raises(engine.StepError, match="`rows.csv` seems to have ';' between its cells"):
        engine.run(count("rows.csv"))
