"""A module's graph from `torch.export`, the sizes that it holds for, and running it."""

import operator
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from . import operators, recurrent
from .shapes import LENGTH, ROWS, Sizes
from .subjects import Subject

Hook = Callable[[fx.Node, Any], Any]


class Interpreter(fx.Interpreter):
    """Runs a graph with real tensors. `hook` may replace each node's result."""

    def __init__(self, module: fx.GraphModule, hook: Hook | None = None) -> None:
        super().__init__(module)
        self.hook, self.extra_traceback = hook, False

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        return self.hook(node, result) if self.hook else result

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        return Interpreter(found).run if isinstance(found, fx.GraphModule) else found

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if "_assert" in str(target) or "sym_constrain" in str(target):
            return None
        own = {
            operators.STOP_GRADIENT: lambda it: it.detach().clone(),
            recurrent.LAYERS: recurrent.run,
        }
        return super().call_function(own.get(target, target), args, kwargs)


class Program:
    def __init__(self, subject: Subject, exported: ExportedProgram, sizes: Sizes) -> None:
        self.subject, self.exported, self.sizes = subject, exported, sizes
        self.nodes = list(exported.graph.nodes)
        self.specs = dict(zip(self.nodes, exported.graph_signature.input_specs))
        inputs = [node for node, spec in self.specs.items() if spec.kind == InputKind.USER_INPUT]
        self.slots = dict(zip(inputs, subject.slots))
        # Which of the two sizes each of PyTorch's symbols is, and those of the two that have none.
        self.symbols: dict[sympy.Symbol, str] = {}
        self.fixed: set[str] = set()
        self.is_tangled, self.environment = False, None
        for node, slot in self.slots.items():
            for axis, size in zip(slot.shape, node.meta["val"].shape):
                expression = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
                if isinstance(axis, str) and expression.is_number:
                    self.fixed.add(axis)
                elif isinstance(axis, str):
                    self.environment = size.node.shape_env
                    self.is_tangled |= not expression.is_symbol or self.symbols.setdefault(expression, axis) != axis

    @classmethod
    def of(cls, subject: Subject, sizes: Sizes, fixed: Iterable[str] = ()) -> "Program":
        free = {axis for axis in (ROWS, LENGTH) if axis not in fixed and getattr(sizes, axis) > 1}
        axes = tuple({at: Dim.AUTO for at, axis in enumerate(slot.shape) if axis in free} for slot in subject.slots)
        shapes = torch.export.ShapesCollection()
        inputs = subject.draw(sizes)
        for tensor, own in zip(inputs, axes):
            shapes[tensor] = own
        with operators.patched():
            exported = torch.export.export(subject, inputs, dynamic_shapes=shapes, strict=False)
        operators.keep_gradient_stops(exported.graph_module)
        program = cls(subject, exported, sizes)
        if program.is_tangled:
            return cls.of(subject, sizes, {LENGTH, ROWS} if LENGTH in fixed else {LENGTH, *fixed})
        return program

    def decomposed(self, supported: set[str]) -> "Program":
        """In the operations that the engine has, as far as PyTorch knows how."""
        lacks = lambda op: op.overloadpacket.__name__ not in supported  # noqa: E731
        table = {op: rule for op, rule in torch.export.default_decompositions().items() if lacks(op)}
        table[torch.ops.aten._safe_softmax.default] = operators.safe_softmax
        table[torch.ops.aten.index_fill.int_Tensor] = operators.index_fill
        exported, tried = self.exported.run_decompositions(table), set(table)
        # Beyond the core set, some are written in others too.
        while further := {
            op: torch._decomp.decomposition_table[op]
            for op in (node.target for node in exported.graph.nodes)
            if op in torch._decomp.decomposition_table and op not in tried and lacks(op)
        }:
            tried |= set(further)
            table |= further
            exported = exported.run_decompositions(table)
        return Program(self.subject, exported, self.sizes)

    @cached_property
    def guards(self) -> list[sympy.Basic]:
        """What the module's code, or PyTorch's, has taken for granted about the sizes."""
        if self.environment is None:
            return []
        found = [guard.expr for guard in self.environment.guards]
        found += [it.expr for group in self.environment.deferred_runtime_asserts.values() for it in group]
        for symbol in self.symbols:
            bounds = self.environment.var_to_range[symbol]
            found += [symbol >= bounds.lower] if bounds.lower > 2 else []
            found += [symbol <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []
        current = (guard.xreplace(self.environment.replacements) for guard in found)
        current = (self.environment.replace(guard) for guard in current)
        kept = {str(it): it for it in current if it.free_symbols and it.free_symbols <= self.symbols.keys()}
        return list(kept.values())

    def holds_for(self, sizes: Sizes) -> bool:
        """PyTorch reasons as if no size were 1, so one example counts as two."""
        if any(getattr(sizes, axis) != getattr(self.sizes, axis) for axis in self.fixed):
            return False
        values = {symbol: sympy.Integer(max(getattr(sizes, axis), 2)) for symbol, axis in self.symbols.items()}
        return all(guard.xreplace(values) for guard in self.guards)

    def state_of(self, node: fx.Node) -> Tensor:
        name = self.specs[node].target
        return self.exported.constants[name] if name in self.exported.constants else self.exported.state_dict[name]

    @cached_property
    def outputs(self) -> dict[str, fx.Node]:
        returned = zip(self.nodes[-1].args[0], self.exported.graph_signature.output_specs)
        nodes = [node for node, spec in returned if spec.kind == OutputKind.USER_OUTPUT]
        return torch.utils._pytree.tree_unflatten(nodes, self.exported.call_spec.out_spec)

    @cached_property
    def mutations(self) -> dict[str, fx.Node]:
        """The new value of each buffer or parameter that a pass changes."""
        returned = zip(self.nodes[-1].args[0], self.exported.graph_signature.output_specs)
        return {spec.target: node for node, spec in returned if spec.kind.name in MUTATIONS}

    def run(self, inputs: tuple[Tensor, ...], hook: Hook | None = None) -> dict[str, Tensor]:
        given = dict(zip(self.slots, inputs))
        arguments = [given[node] if node in given else self.state_of(node) for node in self.specs]
        results = dict(zip(self.nodes[-1].args[0], Interpreter(self.exported.graph_module, hook).run(*arguments)))
        return {name: results[node] for name, node in self.outputs.items()}

    def ancestors(self, roots: Iterable[fx.Node], replaced: dict[fx.Node, Any] | None = None) -> list[fx.Node]:
        """The tensors that these are computed from, and they themselves, in order. Arguments may be `replaced`."""
        found = set(roots)
        for node in reversed(self.nodes):
            if node in found:
                inputs = replaced[node].values() if replaced and node in replaced else node.all_input_nodes
                found.update(it for it in inputs if isinstance(it, fx.Node) and not is_size(it))
        return [node for node in self.nodes if node in found]


MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION")


def is_size(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def is_item(node: fx.Node) -> bool:
    return node.target is operator.getitem


def name_of(node: fx.Node) -> str:
    """An operation's name without its overload."""
    packet = getattr(node.target, "overloadpacket", None)
    namespace = getattr(node.target, "namespace", "aten")
    name = getattr(packet or node.target, "__name__", str(node.target))
    return name if namespace in ("aten", "engine") else f"{namespace}.{name}"


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """By their names in the operation's schema, with the defaults."""
    schema = node.target._schema.arguments
    defaults = {it.name: it.default_value for it in schema if it.has_default_value()}
    return defaults | dict(zip((it.name for it in schema), node.args)) | dict(node.kwargs)
