"""Recognising the masks of attention that the engine's kernel applies by itself."""

import itertools
from typing import Any

import torch
from torch import Tensor, fx

from .checks import is_close, undisturbed
from .programs import Interpreter, Program, arguments_of, name_of
from .shapes import Sizes
from .subjects import MAIN, Model

# Below this, an added mask leaves nothing of a score.
HIDDEN = -1e4


def recognise(program: Program) -> dict[fx.Node, dict[str, Any]]:
    """For each attention whose mask is causal, or hides the padding, or both: that, and the input with the lengths."""
    attentions = [node for node in program.nodes if name_of(node) == "scaled_dot_product_attention"]
    masks = {node: arguments_of(node)["attn_mask"] for node in attentions}
    kinds = {mask: kind_of(program, mask) for mask in set(masks.values()) - {None}}
    found = {node: kind for node, mask in masks.items() if (kind := kinds.get(mask))}
    padded = {node: kind["lengths"] for node, kind in found.items() if kind["lengths"]}
    if padded and reads_padding(program, padded):
        return {node: kind for node, kind in found.items() if node not in padded}
    return found


def kind_of(program: Program, mask: fx.Node) -> dict[str, Any] | None:
    ancestors = program.ancestors([mask])
    slots = [program.slots[node] for node in ancestors if node in program.slots]
    is_learned = any(node in program.specs and node not in program.slots and program.specs[node].persistent is not False
                     and program.state_of(node).is_floating_point() for node in ancestors)  # fmt: skip
    is_random = any(torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in ancestors)
    if is_learned or is_random or len(slots) > 1 or not all(slot.is_lengths for slot in slots):
        return None
    longest = program.subject.max_length
    lengths = {min(length, longest) for length in (2, 3, 8, longest // 2 + 1, longest)} | {program.sizes.length}
    tried = [it for length in sorted(lengths) if program.holds_for(it := Sizes(program.sizes.rows, length))]
    possible = {False, True}
    for sizes, turn in itertools.product(tried, range(3 if slots else 1)):
        inputs = list(program.subject.draw(sizes, turn))
        real = inputs[program.subject.slots.index(slots[0])] if slots else None
        if real is not None:
            real[0] = (1, max(sizes.length - 1, 1), real[0])[turn]
        seen = visible(evaluate(program, mask, inputs))
        if seen is None:
            return None
        keys = torch.arange(seen.shape[-1])
        unpadded = keys >= 0 if real is None else keys < real.view(-1, 1, 1, 1)
        # What the queries in the padding see does not matter, unless they are read; that is tested apart.
        matters = True if real is None else keys[:, None] < real.view(-1, 1, 1, 1)
        if (
            seen.shape[-2] not in (1, len(keys))
            or real is not None
            and (len(keys), seen.shape[0]) != (sizes.length, sizes.rows)
        ):
            return None
        for causal in list(possible):
            if ((seen != unpadded & ((keys <= keys[:, None]) | (not causal))) & matters).any():
                possible.remove(causal)
    return {"causal": min(possible), "lengths": slots[0].name if slots else None} if possible else None


def visible(mask: Tensor) -> Tensor | None:
    mask = mask.reshape((1,) * (4 - mask.dim()) + mask.shape)
    if mask.dim() > 4 or mask.is_floating_point() and not ((mask == 0) | (mask <= HIDDEN)).all():
        return None
    return mask == 0 if mask.is_floating_point() else mask


def evaluate(program: Program, wanted: fx.Node, inputs: list[Tensor]) -> Tensor:
    """Computes one node, and no more than it needs."""
    interpreter, given = Interpreter(program.exported.graph_module), dict(zip(program.slots, inputs))
    values = {
        symbol: getattr(Sizes(len(inputs[0]), length_of(program, inputs)), axis)
        for symbol, axis in program.symbols.items()
    }
    for node in program.ancestors([wanted]):
        for size in node.all_input_nodes:
            if size not in interpreter.env:
                value = size.meta["val"]
                kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
                interpreter.env[size] = kind(value.node.expr.subs(values)) if kind else value
        if node in program.specs:
            interpreter.env[node] = given[node] if node in given else program.state_of(node)
        else:
            interpreter.env[node] = interpreter.run_node(node)
    return interpreter.env[wanted]


def length_of(program: Program, inputs: list[Tensor]) -> int:
    return next((it.shape[1] for slot, it in zip(program.subject.slots, inputs) if "length" in slot.shape), 1)


def reads_padding(program: Program, padded: dict[fx.Node, str]) -> bool:
    """Whether any output changes if attention gives nonsense for the padding, for which the kernel gives zeros."""
    inputs, generator = program.subject.draw(program.sizes), torch.Generator().manual_seed(0)
    lengths = {slot.name: it for slot, it in zip(program.subject.slots, inputs)}

    def spoil(node: fx.Node, mixed: Any) -> Any:
        if node not in padded:
            return mixed
        is_padding = torch.arange(mixed.shape[-2])[:, None] >= lengths[padded[node]].view(-1, 1, 1, 1)
        return mixed.add_(is_padding * torch.randn(mixed.shape, generator=generator) * (1 + mixed.abs().max()) * 10)

    runs, subject = [], program.subject
    for hook in (None, spoil):
        with undisturbed(subject), torch.no_grad():
            runs.append(program.run(inputs, hook))
    if isinstance(subject, Model) and subject.data.kind == "next_token":
        # The padding has no targets.
        is_real = torch.arange(program.sizes.length) < next(lengths[name] for name in padded.values())[:, None]
        runs = [run | {MAIN: run[MAIN][is_real]} for run in runs]
    return bool(program.mutations) or any(not is_close(runs[1][name], it, 1e-6) for name, it in runs[0].items())
