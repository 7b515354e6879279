"""Experiments on a module: whether a graph can do what it does, and whether its graph does."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .failures import Refusal, explain, place_among
from .programs import Program
from .shapes import Sizes
from .sources import place_of
from .subjects import MAIN, Loss, Subject

Forward = Callable[[tuple[Tensor, ...]], dict[str, Tensor]]


@contextmanager
def undisturbed(subject: Subject) -> Iterator[None]:
    """Random numbers start the same each time, and the buffers are put back afterwards."""
    owners = [(layer, dict(layer._buffers)) for layer in subject.modules()]
    saved = [(it, it.clone()) for it in subject.buffers()]
    torch.manual_seed(0)
    try:
        yield
    finally:
        for layer, buffers in owners:
            layer._buffers.update(buffers)
        for buffer, before in saved:
            buffer.data = before


@contextmanager
def shaken(subject: Subject) -> Iterator[dict[str, Tensor]]:
    """Moves the parameters that start near zero, since a head or a gate of zeros would blind each experiment."""
    generator, moved = torch.Generator().manual_seed(0), {}
    for name, it in subject.named_parameters():
        # A bias hides nothing, and in evaluation moved ones can make a deep model's numbers explode.
        if it.requires_grad and not name.endswith("bias") and it.numel() and (it.abs() < 1e-4).float().mean() > 0.25:
            moved[name] = it, it.detach().clone()
            noise = torch.rand(it.shape, generator=generator)
            is_matrix = it.squeeze().dim() > 1
            it.data += (noise - 0.5) / it[0].numel() ** 0.5 if is_matrix else 0.05 + 0.15 * noise
    try:
        yield {name.removeprefix(Subject.PREFIX): it for name, (it, _) in moved.items()}
    finally:
        for it, before in moved.values():
            it.data.copy_(before)


def outputs_of(subject: Subject, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    with undisturbed(subject), torch.no_grad():
        return subject(*(it.clone() for it in inputs))


def is_close(found: Tensor, wanted: Tensor, tolerance: float = 1e-4) -> bool:
    if found.shape != wanted.shape:
        return False
    scale = float(wanted.double().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0.0
    return torch.allclose(found.double(), wanted.double(), rtol=0, atol=tolerance * scale, equal_nan=True)


def warm_up(subject: Subject, sizes: Sizes) -> None:
    """Finds a kind of made-up numbers that the module takes. Its lazy layers get their sizes on the way."""
    failures: list[Exception] = []
    for subject.floats in range(3):
        try:
            with torch.no_grad():
                if subject.eval()(*subject.draw(sizes))[MAIN].isfinite().all():
                    return
        except Exception as error:
            failures.append(error)
    subject.floats = 0
    if len(failures) == 3:
        raise with_shapes(failures[0], subject, sizes)


def with_shapes(error: Exception, subject: Subject, sizes: Sizes) -> Refusal:
    refusal = explain(error)
    shapes = ", ".join(f"`{slot.name}` {list(slot.at(sizes))}" for slot in subject.slots if not slot.is_lengths)
    refusal.hint = refusal.hint or f"it was tried on {shapes}"
    return refusal


def refuse_hidden_state(subject: Subject, sizes: Sizes) -> None:
    """Python does not run in training, so what it would draw or count there would stay as it is now."""

    def generators() -> list[Any]:
        numpy = sys.modules.get("numpy.random")
        return [random.getstate(), numpy and repr(numpy.get_state()[1].tobytes()) + str(numpy.get_state()[2])]

    def attributes() -> dict[tuple[nn.Module, str], Any]:
        every = ((layer, name, value) for layer in subject.modules() for name, value in vars(layer).items())
        return {(layer, name): value for layer, name, value in every if isinstance(value, int | float)}

    def sums() -> dict[str, float]:
        return {name.removeprefix(Subject.PREFIX): float(it.detach().sum()) for name, it in subject.named_parameters()}

    inputs, drawn, weights = subject.draw(sizes), generators(), sums()
    first = outputs_of(subject, inputs)
    before, second = attributes(), outputs_of(subject, inputs)
    for name in (name for name, it in sums().items() if it != weights.get(name) and it == it):
        problem = f"`forward` overwrites the parameter `{name}`"
        raise subject.refuse(problem, "compute with a changed copy, or make it a buffer")
    if generators() != drawn:
        raise subject.refuse("it draws random numbers from `random` or NumPy", "use `torch.rand` and its kin")
    for (layer, name), value in attributes().items():
        if before.get((layer, name)) != value and value == value:
            problem = f"`{type(layer).__name__}.{name}` changes with each batch"
            raise Refusal(problem, "keep it in a buffer, with `register_buffer`", place_among(place_of(layer.forward)))
    if not is_close(second[MAIN], first[MAIN]):
        hint = "keep what it remembers in a buffer, and draw random numbers without a generator of your own"
        raise subject.refuse("it gives other outputs for the same batch and seed", hint)


def outcome(subject: Subject, forward: Forward, sizes: Sizes, scale: int) -> dict[str, Tensor]:
    """The outputs for inputs of this scale, and some sums of each gradient of a mix of those."""
    inputs = tuple(it * scale if it.is_floating_point() and not subject.floats else it for it in subject.draw(sizes, 1))
    generator = torch.Generator().manual_seed(2)
    sources = {name: it for name, it in subject.named_parameters() if it.requires_grad}
    if isinstance(subject, Loss):
        sources = {MAIN: inputs[0].requires_grad_()}
    with undisturbed(subject):
        found = dict(forward(tuple(it.clone() for it in inputs)))
        terms = [
            (it * torch.randn(it.shape, generator=generator)).sum() for it in found.values() if it.is_floating_point()
        ]
        learning = [term for term in terms if term.requires_grad]
        if sources and learning:
            # So large that a hook which clips gradients has something to do.
            (sum(learning[1:], learning[0]) * 2**16).backward()
        buffers = {name: it.clone() for name, it in subject.named_buffers()}
        found |= {f"buffer `{name.removeprefix(Subject.PREFIX)}`": it for name, it in buffers.items()}
    sums = []
    for source in sources.values():
        flat = torch.zeros(1) if source.grad is None else source.grad.to_dense().flatten()
        sums.append(
            torch.stack([flat.norm(), flat[0], flat[len(flat) // 2], flat[-1], flat[::3].sum() / len(flat) ** 0.5])
        )
        source.grad = None
    gradients = {f"gradient of {name.removeprefix(Subject.PREFIX)}": it for name, it in zip(sources, sums)}
    return {name: it.detach() for name, it in found.items()} | gradients


def custom_backwards(outputs: Iterable[Tensor]) -> Iterator[Any]:
    waiting, seen = [it.grad_fn for it in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield from [node._forward_cls.backward] if hasattr(node, "_forward_cls") else []


def difference(program: Program, sizes: Sizes, scale: int = 1) -> Refusal | None:
    """How the graph differs from the module at these sizes, if it does."""
    subject, backwards = program.subject, list[Any]()

    def eager(inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        outputs = subject(*inputs)
        backwards.extend(custom_backwards(outputs.values()))
        return outputs

    wanted = outcome(subject, eager, sizes, scale)
    found = outcome(subject, program.run, sizes, scale)
    # A gradient that is zero but for rounding is measured against the others.
    largest = max((float(it[0]) for name, it in wanted.items() if name.startswith("gradient of ")), default=0.0)
    for name, value in wanted.items():
        if not name.startswith("gradient of "):
            if not is_close(found[name], value, 1e-3):
                what = f"another {name}" if name.startswith("buffer `") else "other outputs"
                problem = f"its graph gives {what} than it does, for {sizes.rows} examples"
                return subject.refuse(
                    problem, "look for `.item()`, `.data`, and tensors that Python code keeps or changes"
                )
        elif (found[name] - value).abs().max() > 1e-2 * value[0] + 1e-5 * largest:
            if backwards:
                hint = "write it with `detach`: `x + (x.round() - x).detach()` rounds, and passes the gradient through"
                return Refusal("a custom backward cannot be traced", hint, place_among(place_of(backwards[0])))
            hint = "backward hooks cannot be traced; scale a gradient by `x * s + (x * (1 - s)).detach()`"
            return subject.refuse(f"its graph gives another {name} than it does", hint)
    # A custom backward may differ only for large values.
    return difference(program, sizes, 64) if backwards and scale == 1 else None
