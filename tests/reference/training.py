"""Trains a small perceptron in PyTorch and timm with each optimizer, loss and way of treating gradients.

Writes the data, the first weights and, in training.json, each case's settings beside what they gave.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm.optim
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn, optim

FOLDER = Path(__file__).parent / "training"
EXAMPLES, BATCH, UPDATES = 40, 16, 50


class Mlp(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(5, 6), nn.Linear(6, outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[1](self.layers[0](x).relu())


def undecayed_biases(model: nn.Module) -> list[dict[str, Any]]:
    return [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]


def sgd(model: nn.Module) -> list[optim.Optimizer]:
    return [optim.SGD(model.parameters(), lr=0.1)]


def adamw(model: nn.Module) -> list[optim.Optimizer]:
    return [optim.AdamW(undecayed_biases(model), lr=0.02)]


SGD = {"type": "sgd", "learning_rate": 0.1}
ADAMW = {"type": "adamw", "learning_rate": 0.02}


@dataclass
class Case:
    settings: dict[str, Any]
    optimizers: Callable[[Mlp], list[optim.Optimizer]] = sgd
    data: str = "classes"
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy


def optimizer_case(kind: type, name: str, rate: float, **options: Any) -> Case:
    settings = {"optimizer": {"type": name, "learning_rate": rate} | options}
    fixed = {"max_grad_norm": None} if name == "lamb" else {}
    return Case(settings, lambda model: [kind(undecayed_biases(model), lr=rate, **options, **fixed)])


CASES = {
    "sgd": Case({}),
    "momentum": optimizer_case(optim.SGD, "sgd", 0.05, momentum=0.9, weight_decay=0.01),
    "nesterov": optimizer_case(optim.SGD, "sgd", 0.05, momentum=0.9, nesterov=True),
    "adam": optimizer_case(optim.Adam, "adam", 0.02, weight_decay=0.05),
    "adamw": optimizer_case(optim.AdamW, "adamw", 0.02),
    "adamw_tuned": optimizer_case(optim.AdamW, "adamw", 0.02, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.3),
    "decay_vectors": Case(
        {"optimizer": ADAMW | {"weight_decay": 0.3, "decay_vectors": True}},
        lambda model: [optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.3)],
    ),
    "rmsprop": optimizer_case(optim.RMSprop, "rmsprop", 0.005),
    "rmsprop_momentum": optimizer_case(optim.RMSprop, "rmsprop", 0.002, momentum=0.8, weight_decay=0.02),
    "rmsprop_centered": optimizer_case(optim.RMSprop, "rmsprop", 0.005, centered=True, alpha=0.9),
    "rmsprop_tf": optimizer_case(timm.optim.RMSpropTF, "rmsprop_tf", 0.02, weight_decay=0.02),
    "rmsprop_tf_centered": optimizer_case(
        timm.optim.RMSpropTF, "rmsprop_tf", 0.01, momentum=0.9, centered=True, eps=1e-3
    ),
    "lamb": optimizer_case(timm.optim.Lamb, "lamb", 0.02),
    "groups": Case(
        {
            "optimizer": ADAMW,
            "parameter_groups": [
                {"parameters": "layers.0.bias", "optimizer": SGD | {"momentum": 0.5}},
                {"parameters": "backbone", "optimizer": {"weight_decay": 0.5}},
            ],
        },
        lambda model: [
            optim.SGD([model.layers[0].bias], lr=0.1, momentum=0.5),
            optim.AdamW([model.layers[0].weight], lr=0.02, weight_decay=0.5),
            *adamw(model.layers[1]),
        ],
    ),
    "clip_norm": Case({"clip_grad_norm": 0.3}),
    "clip_value": Case({"clip_grad_value": 0.05}),
    "frozen": Case({"optimizer": ADAMW, "freeze": {"parameters": "backbone"}}, adamw),
    "thawing": Case({"optimizer": ADAMW, "freeze": {"parameters": "backbone", "until": 20}}, adamw),
    "ema": Case({"callbacks": {"type": "ema", "decay": 0.9, "warmup": False}}),
    "plateau": Case(
        {
            "lr_scheduler": {"type": "plateau", "factor": 0.5, "patience": 1, "threshold": 0.06},
            "validation_split": "train",
            "validate_every": 3,
        }
    ),
    "weighted_classes": Case(
        {"loss": {"type": "cross_entropy", "label_smoothing": 0.1, "class_weights": {"0": 0.5, "2": 3}}},
        loss=nn.CrossEntropyLoss(torch.tensor([0.5, 1, 3]), label_smoothing=0.1),
    ),
    "ignored_label": Case(
        {"loss": {"type": "cross_entropy", "label_smoothing": 0.2, "ignore_label": 1}},
        loss=nn.CrossEntropyLoss(ignore_index=1, label_smoothing=0.2),
    ),
    "binary": Case(
        {"loss": {"type": "binary_cross_entropy", "positive_weight": 2}},
        data="binary",
        loss=lambda out, y: nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))(out[:, 1] - out[:, 0], y.float()),
    ),
    "multi_label": Case({}, data="labels", loss=F.binary_cross_entropy_with_logits),
    "mse": Case({}, data="values", loss=F.mse_loss),
    "l1_and_huber": Case(
        {"loss": [{"type": "l1", "weight": 0.25}, {"type": "huber", "delta": 0.5}]},
        data="values",
        loss=lambda out, y: 0.25 * F.l1_loss(out, y) + F.huber_loss(out, y, delta=0.5),
    ),
}


def train(case: Case, model: Mlp, x: Tensor, y: Tensor) -> dict[str, Any]:
    settings, optimizers = case.settings, case.optimizers(model)
    average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.9))
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizers[-1], factor=0.5, patience=1, threshold=0.06)
    batches = list(zip(x.split(BATCH), y.split(BATCH), strict=True))
    losses, norms = [], []
    for update in range(UPDATES):
        if "freeze" in settings:
            model.layers[0].requires_grad_(update >= settings["freeze"].get("until", UPDATES))
        inputs, targets = batches[update % len(batches)]
        model.zero_grad()
        loss = case.loss(model(inputs), targets)
        loss.backward()
        losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), settings.get("clip_grad_norm", 1e9)).item())
        nn.utils.clip_grad_value_(model.parameters(), settings.get("clip_grad_value", 1e9))
        for optimizer in optimizers:
            optimizer.step()
        average.update_parameters(model)
        if "validate_every" in settings and (update + 1) % settings["validate_every"] == 0:
            plateau.step(case.loss(model(x), y).item())
    kept = average.module if "callbacks" in settings else model
    weights = {name: rounded(value.flatten().tolist()) for name, value in kept.state_dict().items()}
    return {"loss": rounded(losses), "grad_norm": rounded(norms), "weights": weights}


def rounded(values: list[float]) -> list[float]:
    return [round(value, 6) for value in values]


def main() -> None:
    torch.manual_seed(0)
    x = torch.randn(EXAMPLES, 5)
    values = x @ torch.randn(5, 3) * 0.5 + 0.3 * torch.randn(EXAMPLES, 3)
    targets = {
        "classes": values.argmax(1),
        "binary": (values[:, 0] > 0).long(),
        "labels": (values > 0).float(),
        "values": values,
    }
    FOLDER.mkdir(exist_ok=True)
    for name, y in targets.items():
        save_file({"x": x, "y": y}, FOLDER / f"{name}.safetensors")

    lines = []
    for name, case in CASES.items():
        torch.manual_seed(1)
        outputs = 2 if case.data == "binary" else 3
        model = Mlp(outputs)
        save_file(model.state_dict(), FOLDER / f"init-{outputs}.safetensors")
        settings = {"optimizer": SGD, "init": f"init-{outputs}.safetensors"} | case.settings
        record = {"data": case.data, "settings": settings} | train(case, model, x, targets[case.data])
        lines.append(f"{json.dumps(name)}: {json.dumps(record)}")
    (FOLDER / "training.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
