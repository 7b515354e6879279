"""Checks the folder `tensorboard` with TensorBoard's own readers. tests/training/tensorboard.rs calls it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tensorboard import context
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import backend_context, metadata


def accumulator(run):
    return EventAccumulator(f"tensorboard/{run}", size_guidance={"scalars": 0, "histograms": 0}).Reload()


def finished(run, model, score):
    events = accumulator(run)
    lines = [json.loads(line) for line in Path(model, "history.jsonl").read_text().splitlines()]

    def check(tag, expected):
        assert expected and [(it.step, it.value) for it in events.Scalars(tag)] == [
            (step, np.float32(value)) for step, value in expected
        ], tag

    for name in ["loss", "learning_rate", "grad_norm", "accuracy"]:
        check(f"train/{name}", [(it["step"], it[name]) for it in lines if name in it])
    for name in ["loss", "f1"]:
        check(f"validation/{name}", [(it["step"], it["validation"][name]) for it in lines if "validation" in it])
    check("score/accuracy", [(45, json.loads(Path(score, "metrics.json").read_text())["accuracy"])])

    for name, weights in load_file(Path(model, "model.safetensors")).items():
        histograms = events.Histograms(f"weights/{name}")
        assert [it.step for it in histograms] == [30, 40, 45]
        assert [it.step for it in events.Scalars(f"grad_norm/{name}")] == [30, 40]
        assert all(sum(it.histogram_value.bucket) == weights.size for it in histograms)
        last, (counts, edges) = histograms[-1].histogram_value, np.histogram(weights, 30)
        assert last.bucket == counts.tolist()
        np.testing.assert_allclose([last.min, *last.bucket_limit], edges, atol=1e-6)

    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["seed"].number_value, settings["model.hidden"].string_value) == (2, "[6]")
    assert settings["train_dataloader.drop_last"].WhichOneof("kind") == "bool_value"

    # The table of the HParams tab.
    runs = EventMultiplexer().AddRunsFromDirectory("tensorboard").Reload()
    tab = backend_context.Context(TBContext(data_provider=MultiplexerDataProvider(runs, "tensorboard")))
    request = context.RequestContext()
    sessions, provided = tab.hparams_metadata(request, ""), tab.hparams_from_data_provider(request, "", None)
    table = tab.experiment_from_metadata(request, "", True, sessions, provided)
    assert [it.name for it in table.hparam_infos if it.differs] == ["seed"]
    assert "score/accuracy" in [it.name.tag for it in table.metric_infos]


def histograms(run):
    print([it.step for it in accumulator(run).Histograms("weights/layers.0.weight")])


def growing(run):
    events, lengths, deadline = accumulator(run), set(), time.monotonic() + 120
    while len(lengths) < 2:
        assert time.monotonic() < deadline, "the curve does not grow"
        time.sleep(0.2)
        if "train/loss" in events.Reload().Tags()["scalars"]:
            steps = [it.step for it in events.Scalars("train/loss")]
            assert steps == list(range(1, len(steps) + 1))
            lengths.add(len(steps))


def replaced(run, engine):
    runs = EventMultiplexer().AddRunsFromDirectory("tensorboard")

    def steps():
        return [it.step for it in runs.Reload().Tensors(run, "train/loss")]

    assert steps() == [1, 2, 3, 4, 5]
    subprocess.run([engine, "tensorboard", run.split("/")[0]], env={"HOME": "."}, check=True)
    assert steps() == [1, 2, 3]


{"finished": finished, "histograms": histograms, "replaced": replaced, "growing": growing}[sys.argv[1]](*sys.argv[2:])
