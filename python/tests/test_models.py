"""Models and datasets in Python, against the command, PyTorch and scikit-learn."""

import io
import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import engine

SPLITS = {"train": 0.8, "test": 0.2}


def train(data, model=None, **fields):
    fields = {"optimizer": {"type": "adamw", "learning_rate": 0.01}, "train_steps": 200} | fields
    return engine.Step(
        "train", dataset=data, model=model or {"type": "mlp", "hidden": [32]}, step_name="model", **fields
    )


def by_command(project, *arguments):
    return pd.read_csv(io.StringIO(project.engine("predict", *arguments)))


def assert_same(found, wanted):
    assert list(found.columns) == list(wanted.columns)
    for name, column in found.items():
        assert column.tolist() == wanted[name].astype(column.dtype if column.dtype.kind == "f" else str).tolist(), name


def people(count=300):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "height": rng.normal(170, 10, count),
            "weight": rng.normal(70, 9, count),
            "zip": rng.choice(["007", "010"], count),
        }
    )
    return rows.assign(born=pd.date_range("1990", periods=count, freq="9D"), cost=rows.weight / rows.height**2 * 1e5)


def test_a_table_of_numbers_gives_the_commands_answers_in_every_form(project, digits):
    data = engine.Step("data::table", path=digits, target="digit", task="classification", splits=SPLITS)
    run, rows = engine.run(train(data, validation_split="test", validate_every=100)), pd.read_csv(digits)
    model, wanted = engine.load("model"), by_command(project, "model", digits)
    for given in (rows, rows.astype("float32"), rows.iloc[:, ::-1].rename(columns=str.upper), Path(digits)):
        assert_same(model.predict(given), wanted)
    assert_same(model.predict(rows, top=2), by_command(project, "model", digits, "--top", "2"))
    assert model.predict(rows.iloc[5:8]).index.tolist() == [5, 6, 7] and model.predict(rows[:0]).shape == (0, 12)
    x = rows[model.columns].to_numpy()
    for given in (x, x.astype("f4"), np.asfortranarray(x, "f8"), x.astype(">f4"), x.tolist()):
        assert model.predict(given).tolist() == wanted.label.astype(str).tolist()
    whole = model.predict_proba(x)
    found = {}
    threads = [
        threading.Thread(target=lambda at=at: found.update({at: model.predict_proba(x[at : at + 1 + at])}))
        for at in range(20)
    ]
    [it.start() for it in threads], [it.join() for it in threads]
    assert all(np.array_equal(found[at], whole[at : at + 1 + at]) for at in range(20))
    history = run["model"].history()
    assert len(history) == 200 and history["validation/accuracy"].dropna().index.tolist() == [100, 200]

    faults = [
        (x[:, :3], "takes 64 numbers"),
        (x[0], "one row is"),
        (rows.iloc[:, 3:], "the DataFrame: there is no column"),
        (["a"], "text"),
    ]
    for given, words in [*faults, (5, "`int`")]:
        with pytest.raises(engine.Error, match=words):
            model.predict(given)
    with pytest.raises(engine.Error, match="did you mean `model`"):
        engine.load("modl")


def test_a_frame_of_mixed_columns_trains_and_opens_as_the_same_rows(project):
    import torch
    from sklearn.linear_model import LinearRegression

    rows = people()
    rows.loc[3, "height"] = None
    data = engine.Step("data::table", path=rows, target="cost", splits=SPLITS)
    run = engine.run([data, train(data)])
    rows.to_csv("rows.csv", index=False)
    assert_same(run["model"].value.predict(rows), by_command(project, "model", "rows.csv"))

    splits = run[data].value
    both = pd.concat([splits[it].to_pandas() for it in splits]).sort_values("born", ignore_index=True)
    pd.testing.assert_frame_equal(both.astype({"zip": str})[rows.columns], rows, check_dtype=False)
    test = splits["test"]
    assert (len(test), test.targets) == (60, ["cost"]) and test.to_arrow().to_pandas().equals(test.to_pandas())
    assert (
        LinearRegression()
        .fit(splits["train"]["weight"][:, None], splits["train"]["cost"])
        .score(test["weight"][:, None], test["cost"])
        > 0.3
    )
    batch = next(iter(torch.utils.data.DataLoader(test.to_torch(), 60)))
    assert np.array(test.categories("zip"))[batch["zip"]].tolist() == test["zip"].tolist()


def test_texts_and_images_in_memory(project):
    texts = ["a good film", "a bad film", "NA"]
    reviews = pd.DataFrame(
        {
            "text": [f"a {'very ' * (at % 7)}{['good', 'bad'][at % 2]} film {at}" for at in range(60)],
            "y": ["+", "no"] * 30,
        }
    )
    model = {"type": "bert", "layers": 1, "heads": 2, "width": 16}
    engine.run(train(engine.Step("data::table", path=reviews, target="y", text="text"), model, train_steps=60))
    assert engine.load("model").predict(texts).tolist()[:2] == ["+", "no"]

    rng = np.random.default_rng(0)
    pixels = [rng.integers(100, size=(20 + at, 16, 3), dtype="u1") + np.uint8(150 * (at % 2)) for at in range(20)]
    for at, it in enumerate(pixels):
        for folder in (f"photos/c{at % 2}", "new"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(it).save(f"{folder}/{at:02}.png")
    data = engine.Step("data::images", path="photos", size=8)
    run = engine.run([data, train(data, train_steps=20)])
    wanted = by_command(project, "model", "new")
    for given in (pixels, [Image.fromarray(it) for it in pixels]):
        assert np.array_equal(engine.load("model").predict_proba(given), wanted.iloc[:, -2:].to_numpy("f4"))
    assert_same(engine.load("model").predict(Path("new")), wanted)
    assert run[data].value["train"].to_torch()[0]["image"].shape == (3, 8, 8)


def test_a_module_and_a_loss_in_memory_train(project, digits):
    import torch

    class Net(torch.nn.Linear):
        def __init__(self, in_features, num_classes):
            super().__init__(in_features, num_classes)

    data = engine.Step("data::table", path=digits, target="digit", task="classification")
    step = train(data, Net, loss=lambda logits, y: torch.nn.functional.cross_entropy(logits, y, reduction="none"))
    assert engine.run(step)["model"].metrics["train_loss"] < 0.5
    assert {it.status for it in engine.run(step).values()} == {"cached"}


FEATURES = """
    import engine, pandas as pd
    from units import CM

    def secret(): return "unrelated"

    @engine.step
    def mean(rows: pd.DataFrame): return rows.weight.mean()

    @engine.step(keep="rows")
    def features(rows: pd.DataFrame, usual: float):
        return pd.DataFrame({"bmi": rows.weight / (rows.height * CM) ** 2, "extra": rows.weight - usual, "cost": rows.cost})
"""


def test_a_model_keeps_the_code_that_prepared_its_table(project):
    project.write("features.py", FEATURES)
    project.write("units.py", "CM = 0.01")
    rows = people()
    rows.to_csv("raw.csv", index=False)
    rows.drop(columns="cost").to_csv("new.csv", index=False)
    steps = {
        "mean": {"type": "mean", "rows": "raw.csv"},
        "table": {"type": "features", "rows": "raw.csv", "usual": {"ref": "mean"}},
        "all": {"type": "data::table", "path": {"ref": "table"}, "target": "cost"},
        "data": {"type": "dataset_remix", "input": {"ref": "all"}, "new_splits": {"train": "train[:250]"}},
        "model": train({"ref": "data"}),
        "new": {"type": "predict", "model": {"ref": "model"}, "input": "new.csv"},
    }
    run = engine.run(steps, include_package=["features"])
    assert engine.run(steps, include_package=["features"])["new"].status == "cached"
    project.engine("export", "model", "exported")
    assert "unrelated" not in Path("exported/attachments/preparation/code/features.py").read_text()
    project.write("units.py", "CM = 1")

    wanted = pd.read_csv(run["new"].path / "predictions.csv")
    assert np.abs(wanted.iloc[:, 0] / rows.cost - 1).mean() < 0.02
    assert by_command(project, "model", "new.csv").equals(wanted)
    assert by_command(project, "./exported", "new.csv", "--trust-code").equals(wanted)
    new = pd.read_csv("new.csv")
    assert_same(run["model"].value.predict(new), wanted)
    assert_same(engine.load("exported", trust_code=True).predict(new), wanted)
    project.engine("predict", "./exported", "new.csv", status=2)
    assert "--trust-code" in project.stderr
    for call, words in [
        (lambda: engine.load("exported"), "trust_code"),
        (lambda: engine.load("model").predict(new.drop(columns="height")), "lack `height`"),
        (lambda: engine.load("model").predict(run["table"].value), "prepared already"),
    ]:
        with pytest.raises(engine.Error, match=words):
            call()


def test_a_preparation_that_new_rows_would_not_repeat_is_refused(project):
    project.write("shift.txt", "1")
    centred = engine.step(keep="rows")(lambda rows: rows[["weight"]] - rows.weight.mean())
    with pytest.raises(engine.StepError, match="`weight` of a row depends on the other rows"):
        engine.run(centred(people()))
    for column in (lambda it: it.cumsum(), lambda it: it.factorize()[0], lambda it: it.shift(fill_value=0)):
        ordered = engine.step(keep="rows")(lambda rows, column=column: rows.assign(weight=column(rows.weight)))
        with pytest.raises(engine.StepError, match="`weight` of a row depends on the other rows"):
            engine.run(ordered(people()))
    rare = pd.DataFrame({"a": [*range(300), None, *range(300, 600)], "b": [*range(310), 5, *range(310, 600)]})
    for column in (lambda it: it.a.ffill(), lambda it: it.duplicated("b")):
        with pytest.raises(engine.StepError, match="`c` of a row depends on the other rows"):
            engine.run(engine.step(keep="rows")(lambda rows, column=column: rows.assign(c=column(rows)))(rare))
    shifted = engine.step(keep="rows")(lambda rows: rows[["weight"]] - int(open("shift.txt").read()))
    with pytest.raises(engine.StepError, match="reads a file"):
        engine.run(shifted(people()))


def test_callbacks_watch_and_change_nothing(project, digits):
    class Diary:
        def note(self, *words):
            with open("diary.jsonl", "a") as file:
                print(json.dumps(words), file=file)

        on_start = on_log = on_validation = on_histograms = on_end = note

    def faulty(update, metrics):
        raise ValueError("the callback is wrong")

    data = engine.Step("data::table", path=digits, target="digit", task="classification", splits=SPLITS)
    fields = {"validation_split": "test", "log_every": 50}
    watched = engine.run(train(data, callbacks=[Diary, faulty], **fields))["model"]
    assert "the callback is wrong" in watched.log
    plain = engine.run(train(data, **fields), force="model")["model"]
    assert (plain.id, plain.path, plain.status) == (watched.id, watched.path, "ran")
    first, *told, last = map(json.loads, Path("diary.jsonl").read_text().splitlines())
    assert first[0]["config"]["optimizer"]["learning_rate"] == 0.01 and last == [True]
    losses = {update: it["loss"] for update, it in told if "loss" in it}
    assert losses == pytest.approx({at: plain.history().loss[at - 50 : at].mean() for at in (50, 100, 150, 200)})
    assert [sum(it["layers.1.weight"]["counts"]) for _, it in told if "layers.1.weight" in it] == [320, 320]


def test_weights_and_biases_gets_config_metrics_and_histograms(project, digits, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "DISABLE_GIT": "true",
        "X_DISABLE_META": "true",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(project.folder))
    from wandb.proto.wandb_internal_pb2 import Record

    data = engine.Step("data::table", path=digits, target="digit", task="classification", splits=SPLITS)
    result = engine.run(train(data, validation_split="test", callbacks=[{"type": "wandb", "project": "digits"}]))[
        "model"
    ]
    records = [
        Record.FromString(it) for it in leveldb_records(next(Path("wandb").glob("offline-*/*.wandb")).read_bytes())
    ]
    (run,) = (it.run for it in records if it.HasField("run"))
    config = {it.key: json.loads(it.value_json) for it in run.config.update}
    assert (run.project, run.display_name, config["train_steps"]) == ("digits", "model", 200)
    logged = {
        "/".join(it.nested_key) or it.key: json.loads(it.value_json) for record in records for it in record.history.item
    }
    assert (
        logged["validation/accuracy"] == result.history()["validation/accuracy"].iloc[-1] and logged["train/loss"] < 0.5
    )
    assert sum(logged["weights/layers.1.weight/values"]) == 320


def leveldb_records(file):
    """The framing of wandb's files: after 7 bytes, pieces that never cross a block of 32 KiB."""
    at, record = 7, b""
    while at + 7 <= len(file):
        size, kind = int.from_bytes(file[at + 4 : at + 6], "little"), file[at + 6]
        record, at = record + file[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield record
            record = b""
