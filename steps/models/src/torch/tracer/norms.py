"""Recognising an RMS norm that is spelled out, as in most language models, so that it runs as one kernel."""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.alias.default, aten.clone.default)
Arguments = dict[str, Any]


def recognise(nodes: list[fx.Node]) -> dict[fx.Node, Arguments]:
    """For each node that gives such a norm, with or without a gain: the arguments of `rms_norm`."""
    found: dict[fx.Node, Arguments] = {}
    for node in nodes:
        if node.target is aten.div.Tensor:
            candidates = [norm_of(node.args[0], node.args[1], power=0.5)]
        elif node.target is aten.mul.Tensor:
            orders = (node.args, node.args[::-1])
            candidates = [norm_of(x, other, power=-0.5) or with_gain(found, x, other) for x, other in orders]
        else:
            continue
        if norm := next(filter(None, candidates), None):
            found[node] = norm
    return found


def norm_of(x: Any, factor: Any, power: float) -> Arguments | None:
    mean, epsilon = operands(base_of(factor, power), aten.add.Tensor) or [None, None]
    square, axes, *keeps_axis = operands(mean, aten.mean.dim) or [None, None]
    if not isinstance(epsilon, float) or keeps_axis != [True] or not isinstance(x, fx.Node):
        return None
    if original(base_of(square, 2)) is not original(x):
        return None
    shape = x.meta["val"].shape
    if not (shape and isinstance(shape[-1], int) and axes in ([-1], [len(shape) - 1])):
        return None
    return {"input": x, "normalized_shape": [shape[-1]], "eps": epsilon}


def with_gain(norms: dict[fx.Node, Arguments], normed: Any, gain: Any) -> Arguments | None:
    norm = norms.get(original(normed))
    value = gain.meta.get("val") if isinstance(gain, fx.Node) else None
    if not norm or "weight" in norm or not (isinstance(value, Tensor) and value.is_floating_point()):
        return None
    fits = all(isinstance(size, int) for size in value.shape) and list(value.shape) == norm["normalized_shape"]
    return norm | {"weight": gain} if fits else None


def base_of(node: Any, power: float) -> Any:
    """What it is that power of, if anything."""
    if (found := operands(node, aten.pow.Tensor_Scalar)) and isinstance(found[1], int | float):
        return found[0] if found[1] == power else None
    found = operands(node, {0.5: aten.sqrt.default, -0.5: aten.rsqrt.default, 2: aten.mul.Tensor}[power])
    return found[0] if found and original(found[0]) is original(found[-1]) else None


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
