"""Recognising an RMS norm that is spelled out, as in most language models, so that it runs as one kernel."""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.alias.default, aten.clone.default)


def name_rms_norms(graph: fx.Graph) -> None:
    """Rewrites the last node of each, and takes in a gain that follows it. The other nodes are left unread."""
    for node in graph.nodes:
        if node.target is aten.div.Tensor:
            name_norm(node, *node.args, root=aten.sqrt.default)
        elif node.target is aten.mul.Tensor:
            for one, other in (node.args, node.args[::-1]):
                if name_norm(node, one, other, root=aten.rsqrt.default) or join_gain(node, one, other):
                    break


def name_norm(node: fx.Node, x: Any, factor: Any, root: Any) -> bool:
    (total,) = operands(factor, root) or [None]
    mean, epsilon = operands(total, aten.add.Tensor) or [None, None]
    square, axes, *keeps_axis = operands(mean, aten.mean.dim) or [None, None]
    if not isinstance(epsilon, float) or keeps_axis != [True] or not is_square(square, original(x)):
        return False
    shape = x.meta["val"].shape
    if not (shape and isinstance(shape[-1], int) and axes in ([-1], [len(shape) - 1])):
        return False
    node.target, node.args = aten.rms_norm.default, (x, [shape[-1]], None, epsilon)
    return True


def join_gain(node: fx.Node, normed: Any, gain: Any) -> bool:
    x, row, own_gain, epsilon = (*operands(normed, aten.rms_norm.default), None, None, None, None)[:4]
    value = gain.meta.get("val") if isinstance(gain, fx.Node) else None
    if row is None or own_gain is not None or not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    if not all(isinstance(size, int) for size in (*value.shape, *row)) or list(value.shape) != row:
        return False
    node.target, node.args = aten.rms_norm.default, (x, row, gain, epsilon)
    return True


def is_square(node: Any, x: Any) -> bool:
    if power := operands(node, aten.pow.Tensor_Scalar):
        return original(power[0]) is x and power[1] == 2
    return [original(it) is x for it in operands(node, aten.mul.Tensor)] == [True, True]


def operands(node: Any, target: Any) -> tuple[Any, ...]:
    """Empty unless it is a call of `target` with no keyword."""
    node = original(node)
    return node.args if isinstance(node, fx.Node) and node.target is target and not node.kwargs else ()


def original(node: Any) -> Any:
    """Looks through copies that keep the type."""
    while isinstance(node, fx.Node) and node.target in COPIES:
        if node.meta["val"].dtype != node.args[0].meta["val"].dtype:
            break
        node = node.args[0]
    return node
