"""Prints seeded cases of each primitive as JSON: a stored graph of one node, and what PyTorch computes for it."""

import json
import math
import random
import sys

import torch
import torch.nn.functional as F

DTYPES = {torch.float64: "f32", torch.int64: "i32", torch.bool: "bool"}
draw = random.Random(0)
torch.manual_seed(0)


def shape(least=0, most=5):
    return [
        draw.choice([1, 2, 3, 5, 17]) if axis < 2 else draw.randint(1, 4) for axis in range(draw.randint(least, most))
    ]


def floats(sizes, low=-3.0, high=3.0):
    return (torch.rand(sizes) * (high - low) + low).double()


def integers(sizes, low=-9, high=10):
    return torch.randint(low, high, sizes)


def truths(sizes):
    return torch.rand(sizes) < 0.5


def tied(sizes):
    """Few distinct values, so that comparisons and extremes meet equals."""
    return integers(sizes, -2, 3).double()


def extreme(sizes):
    values = torch.tensor([0.0, -1.0, 2.0, -2.5, 100.0, -100.0, math.inf, -math.inf, math.nan], dtype=torch.float64)
    return values[integers(sizes, 0, len(values))]


def broadcasting(*makers):
    full = shape()
    return [
        make([1 if draw.random() < 0.3 else size for size in full[draw.randint(0, len(full)) // 2 :]])
        for make in makers
    ]


def numbers(tensor):
    return [value if math.isfinite(value) else str(value) for value in tensor.double().flatten().tolist()]


def case(op, inputs, function, differentiable=True):
    nodes, learned = [], {}
    for name, tensor in zip("abcd", inputs, strict=False):
        if differentiable and tensor.is_floating_point():
            learned[name] = tensor.requires_grad_()
            source = {"parameter": {"name": name, "shape": tensor.shape, "init": {"constant": 0}, "role": "learned"}}
        else:
            source = {"input": {"name": name, "type": {"dtype": DTYPES[tensor.dtype], "shape": tensor.shape}}}
        nodes.append({"op": source})
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    upstream, gradients = floats(outputs[0].shape), {}
    if outputs[0].requires_grad:
        gradients = dict(zip(learned, torch.autograd.grad(outputs[0], list(learned.values()), upstream), strict=True))
    return {
        "name": f"{json.dumps(op)} of {[(DTYPES[tensor.dtype], list(tensor.shape)) for tensor in inputs]}",
        "graph": {
            "version": 1,
            "training": False,
            "nodes": [*nodes, {"op": op, "inputs": list(range(len(inputs)))}],
            "outputs": {str(position): len(inputs) + position for position in range(len(outputs))},
        },
        "tensors": {name: numbers(tensor) for name, tensor in zip("abcd", inputs, strict=False)},
        "outputs": {str(position): numbers(output) for position, output in enumerate(outputs)},
        "upstream": numbers(upstream),
        "gradients": {name: numbers(gradient) for name, gradient in gradients.items()},
    }


def positive(sizes):
    return floats(sizes, 0.3, 4.0)


def divisors(sizes):
    return integers(sizes, 1, 6) * (integers(sizes, 0, 2) * 2 - 1)


def pointwise():
    table = [
        ("negate", torch.neg, [floats], [integers]),
        ("abs", torch.abs, [tied], [integers]),
        ("sign", torch.sign, [tied], [integers]),
        ("floor", torch.floor, [floats]),
        ("sqrt", torch.sqrt, [positive]),
        ("exp", torch.exp, [floats]),
        ("log", torch.log, [positive]),
        ("sin", torch.sin, [floats], [lambda sizes: floats(sizes, 0, 30_000)]),
        ("cos", torch.cos, [floats], [lambda sizes: floats(sizes, -30_000, 0)]),
        ("erf", torch.erf, [floats]),
        ({"activation": "tanh"}, torch.tanh, [floats]),
        ({"activation": "sigmoid"}, torch.sigmoid, [floats]),
        ("not", torch.logical_not, [truths]),
        ("add", torch.add, [floats, floats], [integers, integers]),
        ("subtract", torch.sub, [floats, floats], [integers, integers]),
        ("multiply", torch.mul, [floats, floats], [integers, integers]),
        ("divide", torch.div, [floats, positive]),
        ("divide", torch.floor_divide, [integers, divisors]),
        ("remainder", torch.remainder, [floats, lambda sizes: divisors(sizes).double()], [integers, divisors]),
        ("power", torch.pow, [positive, floats]),
        ("maximum", torch.maximum, [tied, tied], [integers, integers]),
        ("minimum", torch.minimum, [tied, tied], [integers, integers]),
        ("and", torch.logical_and, [truths, truths]),
        ("or", torch.logical_or, [truths, truths]),
        ("equal", torch.eq, [tied, tied], [integers, integers], [truths, truths]),
        ("less", torch.lt, [tied, tied], [integers, integers]),
        ("less_or_equal", torch.le, [tied, tied], [integers, integers]),
        ("select", torch.where, [truths, floats, floats], [truths, integers, integers]),
        ({"cast": "i32"}, torch.Tensor.long, [floats], [truths]),
        ({"cast": "f32"}, torch.Tensor.double, [integers], [truths]),
        ({"cast": "bool"}, torch.Tensor.bool, [tied], [integers]),
    ]
    for name, function, *variants in table:
        for makers in variants:
            yield case({"pointwise": name}, broadcasting(*makers), function)
    yield case({"pointwise": "round_to_half"}, [floats(shape())], lambda x: x.half().double(), False)
    yield case({"pointwise": "power"}, broadcasting(tied, tied), torch.pow, False)
    for name, function in [("exp", torch.exp), ("log", torch.log), ("erf", torch.erf), ("sin", torch.sin)]:
        yield case({"pointwise": name}, [extreme([20])], lambda x, function=function: function(x.float()), False)
    for name, function in [("maximum", torch.maximum), ("equal", torch.eq), ("less_or_equal", torch.le)]:
        yield case({"pointwise": name}, broadcasting(extreme, extreme), function, False)


def padded(x, axis, before, after, interior, value):
    sizes = list(x.shape)
    sizes[axis] += before + after + interior * (sizes[axis] - 1)
    places = before + torch.arange(x.shape[axis]) * (interior + 1)
    return torch.full(sizes, value, dtype=x.dtype).index_copy(axis, places, x)


def along_an_axis(make):
    sizes = shape(least=1)
    axis = draw.randrange(len(sizes))
    length, x = sizes[axis], lambda: make(sizes)
    other = [draw.randint(1, 6) if index == axis else size for index, size in enumerate(sizes)]
    order, start, step = draw.sample(range(len(sizes)), len(sizes)), draw.randrange(length), draw.randint(1, length)
    end, full = draw.randint(start + 1, length), [2, *(size if size > 1 else 3 for size in sizes)]
    pad = {
        "axis": axis,
        "before": draw.randint(0, 3),
        "after": draw.randint(0, 3),
        "interior": draw.randint(0, 2),
        "value": 1,
    }
    axes = list(range(axis, draw.randint(axis + 1, len(sizes))))

    def reduce(kind):
        return {"reduce": {"reduction": kind, "axes": {"start": axis, "end": axes[-1] + 1}}}

    yield case({"reshape": sizes[::-1]}, [x()], lambda x: x.reshape(sizes[::-1]))
    yield case({"broadcast": full}, [x()], lambda x: x.expand(full))
    yield case({"permute": order}, [x()], lambda x: x.permute(order))
    picked = torch.arange(start, end, step)
    yield case(
        {"slice": {"axis": axis, "start": start, "end": end, "step": step}},
        [x()],
        lambda x: x.index_select(axis, picked),
    )
    yield case({"flip": axis}, [x()], lambda x: x.flip(axis))
    yield case({"pad": pad}, [x()], lambda x: padded(x, **pad))
    yield case({"concatenate": axis}, [x(), make(other), x()], lambda *parts: torch.cat(parts, axis))
    yield case({"gather": axis}, [x(), integers(other, 0, length)], lambda x, indices: x.gather(axis, indices))
    yield case(reduce("max"), [x()], lambda x: x.amax(axes, keepdim=True))
    yield case(reduce("min"), [x()], lambda x: x.amin(axes, keepdim=True))
    if make is truths:
        return
    yield case(reduce("sum"), [x()], lambda x: x.sum(axes, keepdim=True))
    yield case({"cumulative_sum": {"axis": axis}}, [x()], lambda x: x.cumsum(axis))
    yield case(
        {"cumulative_sum": {"axis": axis, "reverse": True}}, [x()], lambda x: x.flip(axis).cumsum(axis).flip(axis)
    )
    scatter = {"scatter_add": {"axis": axis, "len": other[axis]}}
    yield case(
        scatter, [x(), integers(sizes, 0, other[axis])], lambda x, at: x.new_zeros(other).scatter_add(axis, at, x)
    )

    # `topk` leaves the order of equals open, and a stable sort does not.
    def top(x):
        return tuple(part.narrow(axis, 0, end) for part in x.sort(dim=axis, descending=True, stable=True))

    yield case({"top_k": {"axis": axis, "k": end}}, [x()], top)


def matmuls():
    for transposed in [[False, False], [False, True], [True, False], [True, True]]:
        batch, (rows, depth, columns) = shape(most=2)[::-1], (draw.choice([1, 3, 20, 70]) for _ in range(3))
        sides = [[rows, depth], [depth, columns]]
        operands = [
            floats(batch[:1] + (side[::-1] if flipped else side))
            for side, flipped in zip(sides, transposed, strict=True)
        ]

        def multiply(a, b, transposed=transposed):
            return (a.mT if transposed[0] else a) @ (b.mT if transposed[1] else b)

        yield case({"matmul": {"transposed": transposed}}, operands, multiply)


def others():
    length = draw.randint(1, 700)
    yield case({"iota": length}, [], lambda: torch.arange(length))
    yield case({"stop_gradient": None}, [floats(shape())], torch.Tensor.detach)
    groups, width = draw.randint(1, 3), draw.randint(2, 4)
    inputs = [floats([*shape(1, 4), groups * width]), floats([groups * width]), floats([groups * width])]

    def norm(x, gain, bias):
        return torch.group_norm(x.movedim(-1, 1), groups, gain, bias, 1e-2).movedim(1, -1)

    yield case({"group_norm": {"groups": groups, "epsilon": 1e-2}}, inputs, norm)
    yield case({"softmax": None}, [floats(shape(1))], lambda x: F.softmax(x, -1))


def one_round():
    yield from pointwise()
    for make in [floats, tied, integers, truths]:
        yield from along_an_axis(make)
    yield from matmuls()
    yield from others()


json.dump([drawn for _ in range(int(sys.argv[1])) for drawn in one_round()], sys.stdout)
