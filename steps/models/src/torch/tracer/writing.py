"""A graph as the JSON that the crate `engine-aten` reads."""

import math
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from . import norms
from .failures import BRANCHES, Refusal, place_in
from .programs import Program, arguments_of, is_item, is_size, name_of
from .shapes import LENGTH, ROWS
from .state import State
from .subjects import Subject

Json = Any
# How a tensor is stored, which changes none of its values.
IGNORED = ("device", "layout", "memory_format", "pin_memory", "non_blocking", "dtype", "generator", "out_dtype")


class Writer:
    def __init__(self, program: Program, state: State, masks: dict[fx.Node, Json]) -> None:
        self.program, self.state, self.masks = program, state, masks
        self.norms = norms.recognise(program.nodes)
        self.numbers: dict[fx.Node, int] = {}
        self.nodes: list[Json] = []
        self.count = 0
        # For each node, where the user's code makes it. It stays out of the graph, which a new comment must not change.
        self.places: list[str] = []

    def write(self, guards: list[Json]) -> Json:
        program = self.program
        changes = {self.state.names[target]: node for target, node in program.mutations.items()}
        changes = {name: node for name, node in changes.items() if self.state.entries[name]["momentum"] is None}
        self.needed = set(program.ancestors([*program.outputs.values(), *changes.values()], self.norms))
        for node in program.nodes:
            if node in self.needed and node.op == "call_function" and not is_item(node):
                self.add(node)
        return {
            "guards": guards,
            "outputs": {name: self.number(node) for name, node in program.outputs.items()},
            "changes": {name: self.number(node) for name, node in changes.items()},
            "nodes": self.nodes,
        }

    def number(self, node: fx.Node) -> int:
        """Inputs and state enter where they are first read."""
        if node not in self.numbers:
            slot = self.program.slots.get(node)
            name = slot.name if slot else self.state.name_of(self.program, node)
            self.append(node, "input" if slot else "state", {"name": name}, [node])
        return self.numbers[node]

    def add(self, node: fx.Node) -> None:
        name, value = name_of(node), node.meta.get("val")
        if not hasattr(node.target, "_schema"):
            self.append(node, name, {}, [node if isinstance(value, Tensor) else None])
            self.numbers |= dict.fromkeys(node.users, 0)
            return
        name, given = ("rms_norm", self.norms[node]) if node in self.norms else (name, arguments_of(node))
        if node in self.masks:
            given |= {"attn_mask": None, "is_causal": self.masks[node]["causal"] or given["is_causal"]}
            given["lengths"] = next(
                (it for it, slot in self.program.slots.items() if slot.name == self.masks[node]["lengths"]), None
            )
        if name == "as_strided" and not (
            given["self"].meta["val"].is_contiguous() and given["self"].meta["val"].storage_offset() == 0
        ):
            name = "as_strided of a view"
        args = {key: self.argument(it, node) for key, it in given.items() if key not in IGNORED and it is not None}
        items = {it.args[1]: it for it in node.users if is_item(it) and it in self.needed}
        self.append(
            node, name, args, [node] if isinstance(value, Tensor) else [items.get(at) for at in range(len(value))]
        )

    def append(self, node: fx.Node, name: str, args: Json, outputs: list[fx.Node | None]) -> None:
        results = [it and self.type_of(it.meta["val"], node) for it in outputs]
        if any(it and "complex" in it["dtype"] for it in results):
            name, results = f"{name} of complex numbers", [it and it | {"dtype": "f32"} for it in results]
        self.numbers |= {it: self.count + at for at, it in enumerate(outputs) if it}
        self.count += len(outputs)
        stack = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path.startswith(Subject.PREFIX)]
        layer = {"layer": stack[-1].removeprefix(Subject.PREFIX)} if stack and node.op != "placeholder" else {}
        self.nodes.append({"op": name, "args": args, "results": results} | layer)
        self.places.append(place_in(node.meta.get("stack_trace") or ""))

    def type_of(self, value: Tensor, node: fx.Node) -> Json:
        dtype = "bool" if value.dtype == torch.bool else "f32" if value.is_floating_point() else "i32"
        return {"dtype": "complex" if value.is_complex() else dtype, "shape": self.argument(list(value.shape), node)}

    def argument(self, value: Any, reader: fx.Node) -> Json:
        if isinstance(value, fx.Node):
            return self.argument(value.meta["val"], reader) if is_size(value) else {"tensor": self.number(value)}
        if isinstance(value, list | tuple):
            return [self.argument(it, reader) for it in value]
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            expression = value.node.expr
            if not expression.free_symbols <= self.program.symbols.keys():
                raise Refusal(
                    "a size or a number depends on the data", BRANCHES, place_in(reader.meta.get("stack_trace") or "")
                )
            return formula(expression, self.program)
        if isinstance(value, float) and not math.isfinite(value):
            return {"size": str(value)}
        return value if value is None or isinstance(value, bool | int | float) else str(value)


def formula(expression: sympy.Basic, program: Program) -> Json:
    """A number that depends on the sizes. Its operations have SymPy's names."""
    if expression.is_symbol:
        return {"size": program.symbols[expression]}
    if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
        return bool(expression)
    if expression.is_Atom:
        return (
            int(expression)
            if expression.is_Integer
            else float(expression)
            if expression.is_finite
            else {"size": str(float(expression))}
        )
    name, operands = type(expression).__name__, [formula(it, program) for it in expression.args]
    # SymPy's order follows the symbols' names, which change with the user's variables.
    return {
        "size": name,
        "of": sorted(operands, key=str) if name in ("Add", "Mul", "Max", "Min", "And", "Or") else operands,
    }


def guards_of(programs: list[Program]) -> list[Json]:
    found = {str(guard): guard for it in programs for guard in (formula(guard, it) for guard in it.guards)}
    last = programs[-1]
    fixed = [
        {"size": "Equality", "of": [{"size": axis}, getattr(last.sizes, axis)]}
        for axis in (ROWS, LENGTH)
        if axis in last.fixed
    ]
    return fixed + [found[key] for key in sorted(found)]


def generalised(graphs: list[Json], rows: list[int]) -> Json:
    """One graph for those of several batch sizes, whose whole numbers differ in step with that. Else a ValueError."""
    first = graphs[0]
    if all(it == first for it in graphs):
        return first
    if all(type(it) is int for it in graphs):
        slope = (graphs[1] - first) // (rows[1] - rows[0])
        if all(it == first + slope * (own - rows[0]) for it, own in zip(graphs, rows)):
            return {"size": "Add", "of": [{"size": "Mul", "of": [slope, {"size": ROWS}]}, first - slope * rows[0]]}
    elif all(isinstance(it, dict) and it.keys() == first.keys() for it in graphs):
        return {key: generalised([it[key] for it in graphs], rows) for key in first}
    elif all(isinstance(it, list) for it in graphs):
        return [generalised(list(items), rows) for items in zip(*graphs, strict=True)]
    raise ValueError("the graphs differ in more than their sizes")
