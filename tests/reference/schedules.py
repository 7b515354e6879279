"""Writes the factors of 50 updates under each schedule, from optax, PyTorch and transformers.

An epoch has 3 updates. Their warm-ups start from zero and ours from the update after that, hence the shifts.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optax
import torch
from torch.optim import lr_scheduler
from transformers import get_inverse_sqrt_schedule

UPDATES = 50


def from_optax(decay: Callable[[int], Any], warmup: int = 0) -> list[float]:
    schedule = optax.join_schedules([optax.linear_schedule(1 / max(warmup, 1), 1, warmup - 1), decay], [warmup])
    return [float(schedule(update)) for update in range(UPDATES)]


def from_torch(make: Callable[[torch.optim.Optimizer], Any], every: int = 1) -> list[float]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler, factors = make(optimizer), []
    for update in range(UPDATES):
        factors.append(scheduler.get_last_lr()[0])
        optimizer.step()
        if (update + 1) % every == 0:
            scheduler.step()
    return factors


def main() -> None:
    inverse_sqrt = from_torch(lambda optimizer: get_inverse_sqrt_schedule(optimizer, 8))
    cases = [
        ({"type": "constant", "warmup_epochs": 2}, from_optax(optax.constant_schedule(1), 6)),
        ({"type": "linear", "warmup_steps": 5}, from_optax(optax.linear_schedule(1, 0, 44), 5)),
        (
            {"type": "cosine", "warmup_steps": 10, "final_ratio": 0.1},
            from_optax(optax.cosine_decay_schedule(1, 39, alpha=0.1), 10),
        ),
        ({"type": "cosine"}, from_torch(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 49))),
        (
            {"type": "step", "every": {"epochs": 4}, "gamma": 0.5},
            from_torch(lambda optimizer: lr_scheduler.StepLR(optimizer, 4, 0.5), every=3),
        ),
        (
            {"type": "step", "milestones": [7, {"epochs": 10}]},
            from_torch(lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [7, 30])),
        ),
        ({"type": "exponential", "gamma": 0.5, "every": 20}, from_optax(optax.exponential_decay(1, 20, 0.5))),
        (
            {"type": "exponential", "gamma": 0.9, "every": {"epochs": 1}, "changes_per_epoch": 1},
            from_torch(lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.9), every=3),
        ),
        ({"type": "inverse_sqrt", "warmup_steps": 8}, inverse_sqrt[1:9] + inverse_sqrt[8:]),
        (
            {"type": "wsd", "warmup_steps": 4, "decay_fraction": 0.2, "final_ratio": 0.1},
            from_optax(optax.linear_schedule(1, 0.1, 10, transition_begin=35), 4),
        ),
    ]
    lines = [json.dumps({"schedule": case, "factors": [round(x, 7) for x in factors]}) for case, factors in cases]
    (Path(__file__).parent / "training" / "schedules.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
