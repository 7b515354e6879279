"""Checks the ONNX file of each run in runs.json, and prints the outputs that onnxruntime gives for its inputs."""

import functools
import json
import math
import os
import sys
from pathlib import Path

# It is read when onnxruntime is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}


@functools.lru_cache(1)
def session_of(file):
    onnx.checker.check_model(file, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def outputs_of(run):
    session = session_of(run["file"])
    dtypes = {port.name: DTYPES[port.type] for port in session.get_inputs()}
    inputs = {
        name: np.array([float(value) for value in tensor["values"]]).astype(dtypes[name]).reshape(tensor["shape"])
        for name, tensor in run["inputs"].items()
    }
    return [
        {
            "shape": output.shape,
            "values": [value if math.isfinite(value) else str(value) for value in output.astype(float).flat],
        }
        for output in session.run(None, inputs)
    ]


json.dump([outputs_of(run) for run in json.loads(Path("runs.json").read_text())], sys.stdout)
