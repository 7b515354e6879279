"""A PyTorch script as a cached step: a linear classifier of digits. pipeline.json runs it."""

import json
import os
from pathlib import Path

import pandas as pd
import torch
from safetensors.torch import save_file

params = json.loads(os.environ["ENGINE_PARAMS"])
table = pd.read_csv(os.environ["ENGINE_INPUT_TABLE"])
output = Path(os.environ["ENGINE_OUTPUT"])

torch.manual_seed(params["seed"])
digits = torch.tensor(table.pop("digit").to_numpy())
pixels = torch.tensor(table.to_numpy("float32")) / 16
test, train = torch.randperm(len(digits)).tensor_split([len(digits) // 5])

model = torch.nn.Linear(pixels.shape[1], 10)
optimizer = torch.optim.Adam(model.parameters(), lr=params["learning_rate"])
for _ in range(params["updates"]):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(pixels[train]), digits[train]).backward()
    optimizer.step()

accuracy = (model(pixels[test]).argmax(1) == digits[test]).float().mean().item()
save_file(model.state_dict(), output / "model.safetensors")
# The engine shows, compares and selects by the numbers in this file.
(output / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
