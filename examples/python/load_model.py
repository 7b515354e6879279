"""Loads an `mlp` that the engine trained on a table into PyTorch, and prints its prediction for each row.

python load_model.py "$(engine path model)" digits.csv
"""

import json
import sys
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file


class Mlp(torch.nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(map(torch.nn.Linear, widths, widths[1:]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        return self.layers[-1](x)


def scale(values: pd.Series, rule: dict) -> pd.Series:
    """The standard score, which beyond the range of training is bent so that it goes at most 3 further."""
    mean, std = rule["mean"], rule["std"] or float("inf")
    score = (values - mean) / std
    if not rule.get("clip"):
        return score
    low, high = ((end - mean) / std for end in rule["range"])
    inside = score.clip(min(low, -3), max(high, 3))
    return inside + np.sign(score) * (3 - 3 / np.sqrt(1 + 2 * (score - inside).abs() / 3))


def encode(cells: pd.Series, rule: dict) -> list[pd.Series]:
    """The inputs that one column gives, by the rule that training stored."""
    if rule["type"] == "number":
        inputs = [scale(cells.astype(float), rule)]
    elif rule["type"] == "date":
        seconds = (pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        angles = [seconds % cycle / cycle * 2 * np.pi for cycle in rule["cycles"]]
        inputs = [scale(seconds, rule), *(wave(angle) for angle in angles for wave in (np.sin, np.cos))]
    else:
        inputs = [cells == name for name in rule["categories"]]
        inputs += [cells.notna() & ~cells.isin(rule["categories"])] * rule["other"]
    return [each.astype(float).fillna(0) for each in inputs + [cells.isna()] * rule["flag_missing"]]


def unscale(outputs: torch.Tensor, rule: dict) -> torch.Tensor:
    """One of a regression's outputs in the data's own units."""
    values = outputs.double() * rule["std"] + rule["mean"]
    values = {"none": values, "log": values.exp(), "log1p": values.expm1()}[rule.get("transform", "none")]
    return values.clamp(min=0) if rule.get("non_negative") else values


def answers(outputs: torch.Tensor, target: dict) -> list[str]:
    """Each row's class, labels or numbers."""
    if target["type"] == "classes":
        return [target["labels"][index] for index in outputs.argmax(1).tolist()]
    if target["type"] == "multi_label":
        return [";".join(compress(target["labels"], row)) for row in (outputs > 0).tolist()]
    columns = [unscale(column, rule) for column, rule in zip(outputs.T, target["scaling"], strict=True)]
    return [",".join(map(str, row)) for row in torch.stack(columns, dim=1).tolist()]


folder, table = Path(sys.argv[1]), pd.read_csv(sys.argv[2], dtype=str)
description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
architecture, preprocessing = description["architecture"], description["preprocessing"]
if architecture["type"] != "mlp" or architecture["activation"] != "relu":
    sys.exit("this example builds an mlp with ReLUs")

rules = preprocessing["inputs"][0]["columns"]
inputs = [each for rule in rules for each in encode(table[rule["column"]], rule)]
features = torch.tensor(pd.concat(inputs, axis=1).to_numpy("float32"))

model = Mlp([features.shape[1], *architecture["hidden"], len(description["labels"])])
model.load_state_dict(load_file(folder / "model.safetensors"))
print(*answers(model(features), preprocessing["target"]), sep="\n")
