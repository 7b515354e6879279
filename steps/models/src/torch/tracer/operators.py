"""Operators of our own, for what `torch.export` would lose or unroll, and the patches under which it runs."""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn

from .failures import Refusal, here

RECURRENT = {kind: getattr(torch._VF, kind) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
DATA: Any = torch._C.TensorBase.data
aten = torch.ops.aten

library = torch.library.Library("engine", "DEF")
library.define("stop_gradient(Tensor self) -> Tensor")
library.define(
    "recurrent(str kind, Tensor input, Tensor[] states, Tensor[] weights, bool has_biases, int layers,"
    " float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]"
)
torch.library.register_fake("engine::stop_gradient", torch.empty_like, lib=library)
STOP_GRADIENT, RECURRENT_LAYERS = torch.ops.engine.stop_gradient.default, torch.ops.engine.recurrent.default


@torch.library.register_fake("engine::recurrent", lib=library)
def shapes_of_recurrent(kind: str, input: Tensor, states: list[Tensor], *settings: Any) -> list[Tensor]:
    width = states[0].shape[-1] * (2 if settings[-2] else 1)
    return [input.new_empty((*input.shape[:2], width)), *(state.new_empty(state.shape) for state in states)]


def run_recurrent(kind: str, input: Tensor, states: list[Tensor], *settings: Any) -> list[Tensor]:
    return list(RECURRENT[kind](input, states if kind == "lstm" else states[0], *settings))


def trace_recurrent(kind: str, input: Tensor, states: Any, *settings: Any) -> list[Tensor]:
    return RECURRENT_LAYERS(kind, input, list(states) if kind == "lstm" else [states], *settings)


def refuse_packing(*_: Any, **__: Any) -> None:
    hint = "run the layer on the padded batch, and take each example's output at its length"
    raise Refusal("the size of a packed sequence depends on the data", hint, here())


def data_of(tensor: Tensor) -> Tensor:
    is_pytorchs = sys._getframe(1).f_globals["__name__"].startswith("torch.")
    return DATA.__get__(tensor) if is_pytorchs else tensor.detach()


@contextmanager
def patched() -> Iterator[None]:
    plain_len = builtins.len
    # Python's `len` gives a plain number, which would fix the batch size.
    length: Callable[[Any], Any] = lambda it: it.shape[0] if isinstance(it, Tensor) and it.dim() else plain_len(it)  # noqa: E731
    with ExitStack() as stack:
        stack.enter_context(patch.object(builtins, "len", length))
        stack.enter_context(patch.object(torch._VF, "_pack_padded_sequence", refuse_packing, create=True))
        stack.enter_context(patch.object(Tensor, "data", property(data_of, DATA.__set__), create=True))
        for kind in RECURRENT:
            stack.enter_context(patch.object(torch._VF, kind, partial(trace_recurrent, kind), create=True))
        yield


def keep_gradient_stops(module: fx.GraphModule, is_stopped: bool = False) -> None:
    """Decomposing forgets `detach` and `no_grad`, so they become an operator that it does not know."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is aten.detach.default:
            # A buffer has no gradient, and may be changed through what `detach` gives.
            if is_stopped or node.args[0].op == "placeholder" and node.args[0].name.startswith("b_"):
                continue
            node.target = STOP_GRADIENT
        elif node.target is aten.detach_.default:
            with graph.inserting_after(node):
                stop = graph.call_function(STOP_GRADIENT, node.args)
            stop.meta = dict(node.meta)
            node.replace_all_uses_with(stop)
        elif node.op == "call_function" and "wrap_with" in str(node.target):
            inner = next(it for it in node.args if isinstance(it, fx.Node) and it.op == "get_attr")
            is_off = "set_grad_enabled" in str(node.target) and not node.args[0]
            keep_gradient_stops(getattr(module, inner.target), is_off)
        elif node.op == "output" and is_stopped:
            with graph.inserting_before(node):
                node.args = fx.map_arg(node.args, partial(stop_after, graph))
    module.recompile()


def stop_after(graph: fx.Graph, node: fx.Node) -> fx.Node:
    value = node.meta.get("val")
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return node
    stop = graph.call_function(STOP_GRADIENT, (node,))
    stop.meta = dict(node.meta)
    return stop


def name_gelus(module: nn.Module) -> None:
    """Has a module that spells out a GELU, as GPT-2's does, call PyTorch's, for which there is a kernel."""
    x = torch.linspace(-12, 12, 96).reshape(2, 48)
    for layer in module.modules():
        if "gelu" not in type(layer).__name__.lower() or layer.state_dict() or any(layer.children()):
            continue
        for approximate in ("none", "tanh"):
            gelu = partial(nn.functional.gelu, approximate=approximate)
            found = layer(x.clone())
            if found.shape == x.shape and torch.allclose(found, gelu(x), rtol=1e-6, atol=1e-6):
                layer.forward = gelu
