"""What the data looks like to a module, and made-up batches of that form."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

ROWS, LENGTH = "rows", "length"
Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Sizes:
    rows: int
    length: int


@dataclass(frozen=True)
class Slot:
    """An input of the graph. Integers lie below `bound`; with `is_lengths` they count each example's real tokens."""

    name: str
    shape: Shape
    bound: int | None = None
    is_lengths: bool = False

    def at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(getattr(sizes, axis) if isinstance(axis, str) else axis for axis in self.shape)

    def draw(self, sizes: Sizes, generator: torch.Generator, floats: int = 0) -> Tensor:
        """Numbers are normal, or for a module that takes them as indices or probabilities, whole or below one."""
        shape = self.at(sizes)
        if self.is_lengths:
            lengths = torch.randint(1, sizes.length + 1, shape, generator=generator)
            lengths[0] = max(sizes.length // 2, 1)
            lengths[-1] = sizes.length
            return lengths
        if self.bound is not None:
            values = torch.randint(self.bound, shape, generator=generator)
            values.view(-1)[-1] = self.bound - 1
            return values
        if floats == 1:
            return torch.randint(1, 17, shape, generator=generator).float()
        return (torch.rand if floats else torch.randn)(shape, generator=generator)


class Data:
    """The engine's description of the inputs and the target."""

    def __init__(self, signature: dict[str, Any]) -> None:
        ((self.kind, self.target),) = signature["target"].items()
        self.labels: list[str] = self.target.get("labels") or self.target.get("names") or []
        self.outputs: int = self.target.get("vocabulary") or len(self.labels)
        self.inputs: list[Slot] = []
        self.max_length = 1
        for given in signature["inputs"]:
            name, ((kind, sizes),) = given["name"], given["kind"].items()
            if kind == "tokens":
                self.max_length = max(self.max_length, sizes["max_length"])
                self.inputs.append(Slot(name, (ROWS, LENGTH), sizes["vocabulary"]))
            else:
                axes = ("channels", "height", "width") if kind == "image" else ("width",)
                self.inputs.append(Slot(name, (ROWS, *(sizes[axis] for axis in axes))))

    @property
    def logits(self) -> Shape:
        if self.kind == "pixels":
            return ROWS, self.outputs, self.target["height"], self.target["width"]
        return (ROWS, LENGTH, self.outputs) if self.kind == "next_token" else (ROWS, self.outputs)

    @property
    def targets(self) -> Slot:
        if self.kind in ("values", "multi_label"):
            return Slot("targets", self.logits)
        classes = 1 if self.kind == "pixels" else len(self.logits) - 1
        return Slot("targets", self.logits[:classes] + self.logits[classes + 1 :], self.outputs)

    def facts(self) -> dict[str, Any]:
        """What a module's constructor can ask for, by these names."""
        longest = Sizes(1, self.max_length)
        facts: dict[str, Any] = {"num_outputs": self.outputs, "num_classes": self.outputs}
        facts["input_shapes"] = {slot.name: slot.at(longest)[1:] for slot in self.inputs}
        # Of a table with images, `in_features` is the width of the table.
        for slot in sorted(self.inputs, key=lambda slot: -len(slot.shape)):
            shape = slot.at(longest)[1:]
            if slot.bound is not None:
                facts |= {"vocab_size": slot.bound, "max_length": self.max_length}
            else:
                facts["in_features"] = math.prod(shape)
                facts |= {"in_channels": shape[0], "image_size": shape[1:]} if len(shape) == 3 else {}
        return facts
