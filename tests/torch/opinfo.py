"""Traces PyTorch's own samples of its operations, and writes each trace with the outputs and gradients to expect.

usage: opinfo.py SAMPLES [NAME...]
"""

import contextlib
import copy
import json
import logging
import random
import sys
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

sys.path.insert(0, str(Path(__file__).parents[2] / "steps/models/src/torch"))
from tracer.programs import Program
from tracer.shapes import Sizes
from tracer.state import State, write_tensors
from tracer.subjects import Subject
from tracer.writing import Writer

# Their results are not defined, or lie in memory that the sample does not show.
SKIPPED = ("empty", "resize", "as_strided", "_as_strided", "jiterator", "sparse", "to_sparse", "fft.", "stft", "istft")


class Sample(nn.Module):
    """Its floats are parameters, which lie with their axes in a random order."""

    def __init__(self, op, sample, rng):
        super().__init__()
        self.op, (self.leaves, self.spec) = op.op, tree_flatten((sample.input, sample.args, sample.kwargs))
        self.orders = {}
        for at, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                self.orders[at] = order = rng.sample(range(leaf.dim()), leaf.dim())
                stored, self.leaves[at] = leaf.detach().permute(order).contiguous().clone(), None
                if leaf.requires_grad and leaf.numel():
                    self.register_parameter(f"x{at}", nn.Parameter(stored))
                else:
                    self.register_buffer(f"x{at}", stored)

    def forward(self):
        leaves = list(self.leaves)
        for at, order in self.orders.items():
            stored = getattr(self, f"x{at}")
            leaves[at] = stored.permute([order.index(axis) for axis in range(len(order))]).contiguous().clone()
        first, args, kwargs = tree_unflatten(leaves, self.spec)
        return [
            it for it in tree_leaves(self.op(first, *args, **kwargs)) if isinstance(it, torch.Tensor) and it.numel()
        ]


class Samples(Subject):
    def forward(self):
        outputs = {f"{at}.{place}": it for at, sample in enumerate(self.module) for place, it in enumerate(sample())}
        return outputs | {"objective": objective(outputs.values()).float()}


def objective(outputs):
    floats = [it.flatten() for it in outputs if it.is_floating_point()]
    return torch.cat([torch.zeros(1), *(it * (torch.arange(it.numel()) % 7 - 2.5) for it in floats)])


def is_noise(sample):
    """Whether PyTorch's own gradient is off in f32, as that of a norm over one number is."""
    try:
        single, double = (
            torch.autograd.grad(objective(it()).sum(), list(it.parameters()), materialize_grads=True)
            for it in (sample, copy.deepcopy(sample).double())
        )
    except Exception:
        return False
    return any((a - b).abs().max() > 1e-4 * b.abs().max().clamp(min=1) for a, b in zip(single, double))


def is_usable(sample):
    try:
        first, second = sample(), sample()
    except Exception:
        return False
    tensors = [*first, *sample.parameters(), *sample.buffers()]
    is_plain = all(it.numel() < 20000 and not it.is_complex() and it.dtype in PLAIN for it in tensors)
    return first and is_plain and all(a.isfinite().all() and a.equal(b) for a, b in zip(first, second))


PLAIN = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)


def traced(samples, supported):
    subject = Samples(nn.ModuleList(samples), [], 1)
    program, state = Program.of(subject, Sizes(1, 1)).decomposed(supported), State(subject)
    state.note_changes([program])
    graph = Writer(program, state, {}).write([])
    if lacking := {node["op"] for node in graph["nodes"]} - supported - {"state"}:
        raise NotImplementedError(", ".join(sorted(lacking)))
    return subject, state, graph


def is_traced(sample, supported):
    with contextlib.suppress(Exception):
        return bool(traced([sample], supported))


def write(samples, folder, supported, retries):
    try:
        subject, state, graph = traced(samples, supported)
    except Exception:
        if not (samples := [it for it in samples if retries and is_traced(it, supported)]):
            raise
        subject, state, graph = traced(samples, supported)
    outputs = subject()
    if outputs["objective"].requires_grad:
        outputs["objective"].sum().backward()
    folder.mkdir(parents=True)
    trace = {"format": 1, "state": state.entries, "mixes_examples": False, "evaluation": [graph]}
    (folder / "graph.json").write_text(json.dumps(trace))
    expected = {f"output {name}": it for name, it in outputs.items()}
    for name, it in subject.module.named_parameters():
        expected[f"gradient {name}"] = torch.zeros_like(it) if it.grad is None else it.grad
    write_tensors(folder / "tensors.safetensors", state.tensors | expected)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    count, names, supported = int(sys.argv[1]), sys.argv[2:], set(Path("supported.txt").read_text().split())
    for op in op_db:
        name = f"{op.name}.{op.variant_test_name}".rstrip(".")
        if names and name not in names or any(word in name for word in SKIPPED):
            continue
        for dtype in {torch.float32, torch.int64, torch.bool} & op.supported_dtypes("cpu"):
            # Which of equal integers `topk` takes is not defined.
            if dtype != torch.float32 and (not names or name == "topk"):
                continue
            rng = random.Random(name)
            try:
                all_samples = list(op.sample_inputs("cpu", dtype, op.supports_autograd and dtype == torch.float32))
                all_samples = [it for it in all_samples if not it.kwargs.get("dropout_p")]
                drawn = rng.sample(all_samples, min(count, len(all_samples)))
                samples = [
                    it for it in (Sample(op, sample, rng) for sample in drawn) if is_usable(it) and not is_noise(it)
                ]
                if samples:
                    write(samples, Path("cases", f"{name} {dtype}"), supported, bool(names))
            except Exception as error:
                print(f"{name} {dtype} is not traced: {type(error).__name__}: {str(error)[:90]!r}")


main()
