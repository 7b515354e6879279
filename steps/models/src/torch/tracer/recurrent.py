"""Recurrent layers as one operator, so that the length stays free, and packed sequences as padded ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from .failures import Refusal, here

KERNELS = {kind: getattr(torch._VF, kind) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")}

library = torch.library.Library("engine", "FRAGMENT")
library.define(
    "recurrent(str kind, Tensor input, Tensor? lengths, Tensor[] states, Tensor[] weights, bool has_biases,"
    " int layers, float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]"
)
LAYERS = torch.ops.engine.recurrent.default


@torch.library.register_fake("engine::recurrent", lib=library)
def shapes(kind: str, input: Tensor, lengths: Tensor | None, states: list[Tensor], *settings: Any) -> list[Tensor]:
    width = states[0].shape[-1] * (2 if settings[-2] else 1)
    return [input.new_empty((*input.shape[:2], width)), *(state.new_empty(state.shape) for state in states)]


def run(kind: str, input: Tensor, lengths: Tensor | None, states: list[Tensor], *settings: Any) -> list[Tensor]:
    if lengths is None:
        return list(KERNELS[kind](input, states if kind == "lstm" else states[0], *settings))
    *settings_of_layers, batch_first = settings
    packed = rnn.pack_padded_sequence(input, lengths, batch_first, enforce_sorted=False)
    states = [it[:, packed.sorted_indices] for it in states]
    data, *finals = KERNELS[kind](*packed[:2], states if kind == "lstm" else states[0], *settings_of_layers)
    padded, _ = rnn.pad_packed_sequence(packed._replace(data=data), batch_first, 0, input.shape[int(batch_first)])
    return [padded, *(it[:, packed.unsorted_indices] for it in finals)]


@dataclass
class Padded:
    """Stands in for a `PackedSequence`, whose size would depend on the data. Time is its first axis."""

    values: Tensor
    lengths: Tensor

    @property
    def data(self) -> Tensor:
        hint = "pass it to recurrent layers only, and then to `pad_packed_sequence`"
        raise Refusal("the size of a packed sequence depends on the data", hint, here())


def pack(input: Tensor, lengths: Tensor, batch_first: bool = False, enforce_sorted: bool = True) -> Padded:
    return Padded(input.transpose(0, int(batch_first)), lengths)


def unpack(
    sequence: Padded, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    values = sequence.values
    if total_length is not None:
        values = nn.functional.pad(values, (0, 0) * (values.dim() - 1) + (0, total_length - values.shape[0]))
    is_padding = torch.arange(values.shape[0])[:, None] >= sequence.lengths
    values = values.masked_fill(is_padding[(..., *[None] * (values.dim() - 2))], padding_value)
    return values.transpose(0, int(batch_first)), sequence.lengths


def stand_in_for_packing() -> None:
    """To be called before the user's code imports these functions by name."""

    def either(usual: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(usual)(lambda *args, **named: (traced if torch.compiler.is_exporting() else usual)(*args, **named))

    rnn.pack_padded_sequence = either(rnn.pack_padded_sequence, pack)
    rnn.pad_packed_sequence = either(rnn.pad_packed_sequence, unpack)


@contextmanager
def kept_whole(lengths: Tensor | None = None) -> Iterator[None]:
    def trace(kind: str, input: Tensor, states: Any, *settings: Any) -> list[Tensor]:
        return LAYERS(kind, input, lengths, list(states) if kind == "lstm" else [states], *settings)

    with ExitStack() as stack:
        for kind in KERNELS:
            stack.enter_context(patch.object(torch._VF, kind, partial(trace, kind), create=True))
        yield


@contextmanager
def patched() -> Iterator[None]:
    def taking_padded(usual: Callable[..., Any]) -> Callable[..., Any]:
        def forward(layer: nn.RNNBase, input: Tensor | Padded, hx: Any = None) -> Any:
            if not isinstance(input, Padded):
                return usual(layer, input, hx)
            with kept_whole(input.lengths):
                outputs, finals = usual(layer, input.values.transpose(0, int(layer.batch_first)), hx)
            return pack(outputs, input.lengths, layer.batch_first), finals

        return forward

    with kept_whole(), ExitStack() as stack:
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(patch.object(layer, "forward", taking_padded(layer.forward)))
        yield
