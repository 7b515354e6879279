"""Trains and scores several recipes on one table in one PyTorch process, and prints the best RMSE.

`torch_sweep.py DATA RECIPES`: the JSON of a `data::table` step, and a list of `train` steps.
"""

import json
import sys

import torch

from torch_jobs import table
from workloads import Spec


def rmse(data: Spec, recipe: Spec) -> float:
    torch.manual_seed(recipe["seed"])
    return table(data, recipe)["rmse"]


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(min(rmse(json.loads(sys.argv[1]), recipe) for recipe in json.loads(sys.argv[2])))
