"""Loads an `mlp` that the engine trained on a table into PyTorch, and prints its class for each row.

python load_model.py "$(engine path model)" digits.csv
"""

import json
import sys
from pathlib import Path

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


def encode(cells: pd.Series, rule: dict) -> list[pd.Series]:
    """The inputs that one column gives, by the rule that training stored."""
    if rule["type"] == "number":
        inputs = [((cells.astype(float) - rule["mean"]) / (rule["std"] or float("inf"))).fillna(0)]
    elif rule["type"] == "category":
        inputs = [cells == name for name in rule["categories"]]
        inputs += [cells.notna() & ~cells.isin(rule["categories"])] * rule["other"]
    else:
        sys.exit(f"this example does not encode a {rule['type']}")
    return inputs + [cells.isna()] * rule["flag_missing"]


folder, table = Path(sys.argv[1]), pd.read_csv(sys.argv[2], dtype=str)
description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
architecture, labels = description["architecture"], description["labels"]
if architecture["type"] != "mlp" or architecture["activation"] != "relu":
    sys.exit("this example builds an mlp with ReLUs")

rules = description["preprocessing"]["inputs"][0]["columns"]
inputs = [each for rule in rules for each in encode(table[rule["column"]], rule)]
features = torch.tensor(pd.concat(inputs, axis=1).to_numpy("float32"))

model = Mlp([features.shape[1], *architecture["hidden"], len(labels)])
model.load_state_dict(load_file(folder / "model.safetensors"))
for index in model(features).argmax(1).tolist():
    print(labels[index])
