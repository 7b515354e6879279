"""Experiments on what a module's outputs depend on."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .checks import is_close, outputs_of
from .shapes import LENGTH, Sizes
from .subjects import MAIN, Model, Subject


def mixes_examples(subject: Subject, sizes: Sizes) -> bool:
    """Whether one example's outputs depend on the others, apart from batch norm with running statistics."""
    norms = [it for it in subject.modules() if isinstance(it, nn.modules.batchnorm._BatchNorm) and it.training]
    inputs, others = subject.draw(sizes), subject.draw(sizes, 3)
    for norm in norms:
        norm.eval()
    first = outputs_of(subject, inputs)

    def changes(row: int, companions: Iterable[Tensor]) -> bool:
        batch = [it.clone() for it in companions]
        for own, given in zip(batch, inputs):
            own[row] = given[row]
        second = outputs_of(subject, tuple(batch))
        return any(not is_close(it[row], second[name][row], 1e-5) for name, it in first.items())

    def mixes_into(row: int) -> bool:
        # A contrastive loss reads only examples of the same class, and an expert is full only of like tokens.
        copies = (it if slot.is_lengths else it[row].expand_as(it) for slot, it in zip(subject.slots, inputs))
        return changes(row, others) or changes(row, copies)

    found = any(it.shape[:1] != (sizes.rows,) for it in first.values()) or mixes_into(0) or mixes_into(-1)
    for norm in norms:
        norm.train()
    return found


def reads_padding(subject: Model, sizes: Sizes) -> bool:
    """Whether a text's logits change with the length of the batch."""
    texts = [at for at, slot in enumerate(subject.slots) if LENGTH in slot.shape]
    if not texts or subject.data.kind == "next_token" or sizes.length < 3:
        return False
    inputs, shorter = subject.draw(sizes), max(sizes.length // 2, 1)
    for at in texts:
        inputs[at][0, shorter:] = 0
    cut = (
        it[:, :shorter] if at in texts else it.clamp(max=shorter) if subject.slots[at].is_lengths else it
        for at, it in enumerate(inputs)
    )
    try:
        return not is_close(outputs_of(subject, tuple(cut))[MAIN][0], outputs_of(subject, inputs)[MAIN][0])
    except Exception:
        # It does not take so short a text, so that tells nothing.
        return True


def refuse_looking_ahead(subject: Subject, sizes: Sizes) -> None:
    inputs, middle = subject.draw(sizes), sizes.length // 2
    lengths = tuple(
        it.fill_(sizes.length) if slot.is_lengths else it for slot, it in zip(subject.slots[1:], inputs[1:])
    )
    changed = torch.cat([inputs[0][:, :middle], subject.draw(sizes, 4)[0][:, middle:]], 1)
    first, second = (outputs_of(subject, (ids, *lengths))[MAIN][:, :middle] for ids in (inputs[0], changed))
    if not is_close(first, second):
        problem = "its output at a position depends on later tokens, which it is to predict"
        raise subject.refuse(problem, "make its attention or its convolutions causal")
