"""What a case of wide.py is: training, scoring or predicting, described once for both sides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import timm.optim
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import Spec

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": lambda weights: torch.optim.AdamW(weights, fused=True),
    "adam": lambda weights: torch.optim.Adam(weights, fused=True),
    "sgd": lambda weights: torch.optim.SGD(weights, fused=True),
    "rmsprop": lambda weights: torch.optim.RMSprop(weights, 1e-3, foreach=True),
    "rmsprop_tf": lambda weights: timm.optim.RMSpropTF(weights, 1e-3),
    "lamb": lambda weights: timm.optim.Lamb(weights, max_grad_norm=None),
}


@dataclass
class Work:
    steps: Callable[[int, int], Spec]  # The pipeline that does some units of it, under a seed.
    peer: Callable[[int], None]  # Does the unit of some number.
    most_units: int = 10**9
    peer_start: Callable[[int], None] | None = None  # What `peer` does besides the unit, if anything.
    check: Callable[[int, str], None] = lambda units, stdout: None  # That the engine did all the units.


Case = Callable[[Path], Work]


@dataclass
class Subject:
    """A model with its data."""

    dataset: Spec
    model: Spec
    module: nn.Module
    batches: list[tuple[Tensor, Tensor]]
    loader: Spec = field(default_factory=dict)

    def train_step(self, updates: int, optimizer: str = "adamw") -> Spec:
        return {
            "type": "train",
            "dataset": {"ref": "data"},
            "model": self.model,
            "optimizer": {"type": optimizer},
            "train_dataloader": {"batch_size": len(self.batches[0][0])} | self.loader,
            "train_steps": updates,
        }

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.module(x).flatten(0, -2), y.flatten())

    def training(self, optimizer: str = "adamw", augment: Callable[[Tensor], Tensor] = lambda x: x) -> Work:
        """A unit is an update."""
        rule = OPTIMIZERS[optimizer](self.module.train().parameters())

        def peer(unit: int) -> None:
            x, y = self.batches[unit % len(self.batches)]
            rule.zero_grad()
            self.loss(augment(x), y).backward()
            rule.step()

        return Work(
            lambda units, seed: {"data": self.dataset, "model": self.train_step(units, optimizer) | {"seed": seed}},
            peer,
        )

    def inference(self, step: str, top: int | None = None) -> Work:
        """A unit is a batch of `eval` or `predict`."""
        self.module.eval()
        size = len(self.batches[0][0])

        @torch.inference_mode()
        def peer(unit: int) -> None:
            x, y = self.batches[unit % len(self.batches)]
            if step == "eval":
                self.loss(x, y).item()
            else:
                probabilities = self.module(x).softmax(-1)
                (probabilities.topk(top).values if top else probabilities).tolist()

        fields: Spec = {"seen_rows": "score"} if step == "eval" else {"top": top}

        def steps(units: int, seed: int) -> Spec:
            rows = {"train": "train", "test": f"train[{seed}:{seed + units * size}]"}
            return {
                "data": self.dataset,
                "model": self.train_step(1),
                "rows": {"type": "dataset_remix", "input": {"ref": "data"}, "new_splits": rows},
                "use": {"type": step, "model": {"ref": "model"}, "dataset": {"ref": "rows"}} | fields,
            }

        return Work(steps, peer, most_units=len(self.batches) - 1)


def arrays(folder: Path, x: Tensor, y: Tensor, batch: int) -> tuple[Spec, list[tuple[Tensor, Tensor]]]:
    """The same examples as a dataset step and as batches."""
    np.savez(folder / "data.npz", x=x.numpy(), y=y.numpy())
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    return {"type": "data::arrays", "path": "data.npz"}, list(zip(x.split(batch), y.split(batch), strict=True))


def labels(rows: int, classes: int = 10) -> Tensor:
    return torch.randperm(rows) % classes
