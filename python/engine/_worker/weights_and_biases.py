"""The callback `wandb`."""

import os
from typing import Any


class Callback:
    def __init__(self, **settings: Any) -> None:
        self.settings = {name: it for name, it in settings.items() if it is not None}

    def on_start(self, run: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # This process is not the training, so its command line and its output say nothing.
        quiet = wandb.Settings(console="off", save_code=False)
        defaults = {"name": run["step"], "config": run["config"], "settings": quiet}
        self.run = wandb.init(**defaults | self.settings)
        self.histogram = wandb.Histogram

    def on_log(self, update: int, metrics: dict[str, float]) -> None:
        self.run.log({f"train/{name}": it for name, it in metrics.items()}, step=update)

    def on_validation(self, update: int, metrics: dict[str, float]) -> None:
        self.run.log(metrics, step=update)

    def on_histograms(self, update: int, histograms: dict[str, dict[str, Any]]) -> None:
        for name, it in histograms.items():
            logged = {f"weights/{name}": self.histogram(np_histogram=(it["counts"], it["edges"]))}
            self.run.log(logged | {f"grad_norm/{name}": it["grad_norm"]}, step=update)

    def on_end(self, is_finished: bool) -> None:
        self.run.finish(exit_code=0 if is_finished else 1)
