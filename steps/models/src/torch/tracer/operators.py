"""Operators of our own, for what `torch.export` would lose, and the patches under which it runs."""

import builtins
import io
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn

from . import recurrent
from .sources import parameters_of

IGNORE_INDEX = -100
DATA: Any = torch._C.TensorBase.data
aten = torch.ops.aten

library = torch.library.Library("engine", "FRAGMENT")
library.define("stop_gradient(Tensor self) -> Tensor")
# Tracing computes with constants for real.
library.impl("stop_gradient", torch.clone, "CPU")
torch.library.register_fake("engine::stop_gradient", torch.empty_like, lib=library)
STOP_GRADIENT = torch.ops.engine.stop_gradient.default


def ignoring_padding(
    loss: Callable[..., Tensor], input: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, *rest: Any
) -> Tensor:
    """The engine marks the padding's targets with -100, whatever `ignore_index` a loss has."""
    if ignored != IGNORE_INDEX and not target.is_floating_point():
        target = target.masked_fill(target == IGNORE_INDEX, ignored)
    return loss(input, target, weight, reduction, ignored, *rest)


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
        stack.enter_context(recurrent.patched())
        # On a failure PyTorch prints the graph so far.
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(patch.object(Tensor, "data", property(data_of, DATA.__set__), create=True))
        for name in ("cross_entropy_loss", "nll_loss_nd"):
            stack.enter_context(
                patch.object(torch._C._nn, name, partial(ignoring_padding, getattr(torch._C._nn, name)))
            )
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
        elif node.target is aten.detach_.default or is_statistic(node):
            with graph.inserting_after(node):
                stop = graph.call_function(STOP_GRADIENT, (node if is_statistic(node) else node.args[0],))
            stop.meta = dict(node.meta)
            node.replace_all_uses_with(stop, lambda user, stop=stop: user is not stop)
        elif node.op == "call_function" and "wrap_with" in str(node.target):
            inner = next(it for it in node.args if isinstance(it, fx.Node) and it.op == "get_attr")
            is_off = "set_grad_enabled" in str(node.target) and not node.args[0]
            keep_gradient_stops(getattr(module, inner.target), is_off)
        elif node.op == "output" and is_stopped:
            with graph.inserting_before(node):
                node.args = fx.map_arg(node.args, partial(stop_after, graph))
    module.recompile()


def is_statistic(node: fx.Node) -> bool:
    """Whether it is the mean or the spread that a batch or layer norm gives too, for which there is no gradient."""
    return (
        node.target is operator.getitem
        and node.args[1] > 0
        and any(norm in str(node.args[0].target) for norm in ("batch_norm", "layer_norm"))
        and bool(node.users)
    )


def safe_softmax(self: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """PyTorch's own decomposition has a gradient of NaN where all scores are hidden."""
    is_hidden = (self == -torch.inf).all(dim, keepdim=True)
    return self.masked_fill(is_hidden, 0).softmax(dim, dtype).masked_fill(is_hidden, 0)


def index_fill(self: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """PyTorch's own decomposition gives `value` the gradient of a repeated index twice."""
    length = self.shape[dim] if self.dim() else 1
    is_filled = (torch.arange(length)[:, None] == index.reshape(1, -1) % length).any(1)
    shape = [length if axis == dim % self.dim() else 1 for axis in range(self.dim())]
    return torch.where(is_filled.reshape(shape), value.to(self.dtype), self)


def stop_after(graph: fx.Graph, node: fx.Node) -> fx.Node:
    value = node.meta.get("val")
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return node
    stop = graph.call_function(STOP_GRADIENT, (node,))
    stop.meta = dict(node.meta)
    return stop


def name_gelus(module: nn.Module) -> None:
    """Has a module that spells out a GELU, as GPT-2's does, call PyTorch's, for which there is a kernel."""
    x = torch.linspace(-12, 12, 960).reshape(20, 48)
    for layer in module.modules():
        if "gelu" not in type(layer).__name__.lower() or layer.state_dict() or any(layer.children()):
            continue
        if len(parameters_of(layer.forward)) != 1:
            continue
        was_training = layer.training
        try:
            found = [layer.train(mode)(x.clone()) for mode in (True, False)]
        except Exception:
            continue
        finally:
            layer.train(was_training)
        for approximate in ("none", "tanh"):
            gelu = partial(nn.functional.gelu, approximate=approximate)
            if all(it.shape == x.shape and torch.allclose(it, gelu(x), rtol=1e-6, atol=1e-6) for it in found):
                layer.forward = gelu
