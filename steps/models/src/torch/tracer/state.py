"""A module's parameters, buffers and constants, under their own names."""

import ctypes
import json
import struct
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from .failures import Refusal
from .programs import Program, arguments_of, is_item, name_of
from .subjects import Loss, Subject

FILE_TYPES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.bool: "BOOL",
    torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8",
}  # fmt: skip
BATCH_NORM = "_native_batch_norm_legit_functional"


class State:
    """Each entry's `role` is `learned`, `fixed`, `changing` or `constant`. The last are no parameters to the engine."""

    def __init__(self, subject: Subject) -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        self.tensors: dict[str, Tensor] = {}
        self.names: dict[str, str] = {}
        stored, first_names = subject.state_dict(keep_vars=True), dict[int, str]()
        every = [*subject.named_parameters(remove_duplicate=False), *subject.named_buffers(remove_duplicate=False)]
        for full_name, tensor in every:
            name = full_name.removeprefix(Subject.PREFIX)
            first = self.names[full_name] = first_names.setdefault(id(tensor), name)
            if first == name:
                is_weight = tensor.is_floating_point() and tensor.numel() and not isinstance(subject, Loss)
                role = "fixed" if is_weight and full_name in stored else "constant"
                self.add(name, tensor, "learned" if is_weight and tensor.requires_grad else role)
            if full_name in stored:
                self.entries[first]["stored_as"].append(name)

    def add(self, name: str, tensor: Tensor, role: str) -> None:
        if tensor.dtype not in FILE_TYPES or tensor.is_meta or tensor.layout != torch.strided:
            raise Refusal(
                f"`{name}` is a {tensor.layout} tensor of {tensor.dtype} on `{tensor.device}`, which is not supported"
            )
        self.tensors[name] = tensor
        self.entries[name] = {
            "role": role,
            "dtype": FILE_TYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "stored_as": [],
        }

    def name_of(self, program: Program, node: fx.Node) -> str:
        """A tensor that is neither parameter nor buffer is named by its position among those."""
        target = program.specs[node].target
        if target in self.names:
            return self.names[target]
        tensor = program.state_of(node)
        loose = [name for name in self.entries if name.startswith("constant ")]
        for name in loose:
            if self.tensors[name].dtype == tensor.dtype and self.tensors[name].equal(tensor):
                return name
        self.add(f"constant {len(loose)}", tensor, "constant")
        return f"constant {len(loose)}"

    def note_changes(self, programs: list[Program]) -> None:
        """A running statistic that one batch norm moves, and nothing else, gets its `momentum`."""
        momenta: dict[str, set[float | None]] = {}
        for program in programs:
            for target, node in program.mutations.items():
                if isinstance(program.subject, Loss):
                    problem = f"the loss changes its buffer `{self.names[target]}`"
                    raise program.subject.refuse(problem, "keep it in the model, and return it in a dict")
                if self.entries[self.names[target]]["role"] == "learned":
                    problem = f"`forward` overwrites the parameter `{self.names[target]}`"
                    raise program.subject.refuse(problem, "compute with a changed copy, or make it a buffer")
                momenta.setdefault(self.names[target], set()).add(momentum_of(program, target, node))
        for name, found in momenta.items():
            self.entries[name] |= {"role": "changing", "momentum": found.pop() if len(found) == 1 else None}

    def write(self, constants: Path, weights: Path) -> None:
        for path, are_constant in ((constants, True), (weights, False)):
            roles = self.entries.items()
            write_tensors(
                path, {name: self.tensors[name] for name, it in roles if (it["role"] == "constant") == are_constant}
            )


def momentum_of(program: Program, target: str, node: fx.Node) -> float | None:
    if not is_item(node) or name_of(node.args[0]) != BATCH_NORM:
        return None
    given = arguments_of(node.args[0])
    statistics = [given["running_mean"], given["running_var"]]
    outputs = [it for it in node.args[0].users if it.args[1] > 2]
    is_own = all(it in program.specs and len(it.users) == 1 for it in statistics)
    is_last = all(list(it.users) == program.nodes[-1:] for it in outputs)
    return given["momentum"] if is_own and is_last and given["training"] and len(outputs) == 2 else None


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """As safetensors, for which the user need not have the package, nor NumPy."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": FILE_TYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            dense = tensor.detach().cpu().contiguous()
            if dense.numel():
                file.write((ctypes.c_char * (dense.numel() * dense.element_size())).from_address(dense.data_ptr()))
