"""What gets traced: a user's module or loss, wrapped to take the engine's inputs and give its outputs by name."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .failures import Refusal, place_among
from .shapes import LENGTH, ROWS, Data, Shape, Sizes, Slot
from .sources import parameters_of, place_of

MAIN, TARGETS = "main", "targets"
# The names under which libraries return their main output.
MAIN_NAMES = ("logits", "out")


class Subject(nn.Module):
    """Its `forward` takes a tensor for each of `slots`."""

    PREFIX = "module."

    def __init__(self, module: Any, slots: list[Slot], max_length: int) -> None:
        super().__init__()
        self.module, self.slots, self.max_length, self.floats = module, slots, max_length, 0

    def draw(self, sizes: Sizes, seed: int = 0) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(seed)
        return tuple(slot.draw(sizes, generator, self.floats) for slot in self.slots)

    def refuse(self, problem: str, hint: str | None = None) -> Refusal:
        return Refusal(problem, hint, place_among(place_of(getattr(self.module, "forward", self.module))))


class Model(Subject):
    def __init__(self, module: nn.Module, data: Data, call: Callable[..., Any] | None = None) -> None:
        """`call` takes the place of the module's own `forward`."""
        texts = [Slot(f"{slot.name}.lengths", (ROWS,), is_lengths=True) for slot in data.inputs if slot.bound]
        wanted = parameters_of(call or module.forward)
        super().__init__(module, data.inputs + texts + [data.targets] * (TARGETS in wanted), data.max_length)
        self.data, self.call, self.wanted = data, call, wanted

    def unfilled(self) -> list[str]:
        """The parameters of `forward` that keep their defaults."""
        args, named, _ = self.arguments(self.draw(Sizes(1, 1)))
        return [name for name in list(self.wanted)[len(args) :] if name not in named]

    def arguments(self, tensors: tuple[Tensor, ...]) -> tuple[list[Tensor], dict[str, Tensor], list[str]]:
        """Those by position, those by name, and the names that it can ask for."""
        given = {slot.name: tensor for slot, tensor in zip(self.slots, tensors)}
        inputs = {slot.name: given[slot.name] for slot in self.data.inputs}
        optional = {TARGETS: given[TARGETS]} if TARGETS in self.wanted else {}
        texts = [slot.name for slot in self.data.inputs if slot.bound]
        for name in texts:
            lengths = given[f"{name}.lengths"]
            mask = torch.arange(inputs[name].shape[1]) < lengths[:, None]
            optional |= {f"{name}_mask": mask, f"{name}_lengths": lengths}
            optional |= {"attention_mask": mask.long(), "lengths": lengths} if len(texts) == 1 else {}
        inputs, optional = ({self.parameter_for(name): it[name] for name in it} for it in (inputs, optional))
        named = {name: tensor for name, tensor in optional.items() if name in self.wanted}
        offered = list(dict.fromkeys([*optional, TARGETS]))
        return (list(inputs.values()), named, offered) if len(inputs) == 1 else ([], inputs | named, offered)

    def parameter_for(self, name: str) -> str:
        """The column `Item Title` goes to `item_title`, in any case."""
        plain = re.sub(r"\W+", "_", name).strip("_").lower()
        return name if name in self.wanted else next((it for it in self.wanted if it.lower() == plain), plain)

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        args, named, offered = self.arguments(tensors)
        try:
            inspect.signature(self.call or self.module.forward).bind(*args, **named)
        except TypeError as error:
            inputs = [self.parameter_for(slot.name) for slot in self.data.inputs]
            hint = "`forward` gets " + ("its one input first" if args else "`" + "`, `".join(inputs) + "` by name")
            hint += ", and can ask for `" + "`, `".join(offered) + "`"
            raise self.refuse(f"cannot call the module: {error}", hint) from None
        outputs = self.by_name((self.call or self.module)(*args, **named))
        length = next((it.shape[1] for slot, it in zip(self.slots, tensors) if LENGTH in slot.shape), 1)
        return outputs | {MAIN: self.as_logits(outputs[MAIN], Sizes(tensors[0].shape[0], length))}

    def by_name(self, returned: Any) -> dict[str, Tensor]:
        if hasattr(returned, "_asdict"):
            returned = returned._asdict()
        elif isinstance(returned, tuple | list) and returned:
            has_loss = len(returned) > 1 and isinstance(returned[1], Tensor) and returned[1].dim() < 2
            names = [MAIN, "loss" if has_loss else "output_1", *(f"output_{at}" for at in range(2, len(returned)))]
            returned = dict(zip(names, returned))
        found = returned.items() if isinstance(returned, Mapping) else [(MAIN, returned)]
        outputs = {str(name): value for name, value in found if isinstance(value, Tensor)}
        main = next((name for name in (MAIN, *MAIN_NAMES) if name in outputs), None)
        if main is None:
            what = "`" + "`, `".join(outputs) + "`" if outputs else f"a {type(returned).__name__}"
            raise self.refuse(f"the module returns {what}", "return the logits, or a dict that has `logits`")
        return {MAIN: outputs.pop(main)} | outputs

    def as_logits(self, logits: Tensor, sizes: Sizes) -> Tensor:
        wanted = Slot(MAIN, self.data.logits).at(sizes)
        if logits.dim() < 2 and self.data.outputs == 1 and logits.numel() == sizes.rows:
            logits = logits.reshape(-1, 1)
        if tuple(logits.shape) != wanted or not logits.is_floating_point():
            found = f"{list(logits.shape)}" + ("" if logits.is_floating_point() else f" of {logits.dtype}")
            problem = f"for {sizes.rows} examples the module's output has the shape {found}, and the target needs"
            hint = "give its constructor a parameter `num_outputs`, which is filled in from the data"
            raise self.refuse(f"{problem} {list(wanted)}", hint)
        return logits


class Loss(Subject):
    def __init__(self, function: Any, args: dict[str, Any], data: Data, outputs: dict[str, list[Any]]) -> None:
        """The `outputs` of the model that the function names among its parameters are passed to it too."""
        wanted = list(parameters_of(getattr(function, "forward", function)).values())[2:]
        further = [Slot(it.name, shape_of(outputs[it.name])) for it in wanted if it.name in outputs]
        super().__init__(function, [Slot(MAIN, data.logits), data.targets, *further], data.max_length)
        self.args = args
        for it in wanted:
            if it.default is it.empty and it.name not in outputs | args and "VAR" not in it.kind.name:
                known = "`, `".join(name for name in outputs if name != MAIN)
                hint = "set it in `args`" + (f", or name one of the model's outputs: `{known}`" if known else "")
                hint = "set the step's `teacher`" if it.name == "teacher" else hint
                raise self.refuse(f"the loss has no value for `{it.name}`", hint)
        if isinstance(function, nn.Module) and any(it.requires_grad for it in function.parameters()):
            raise self.refuse("the loss has parameters, which would not be trained", "move them into the model")

    def forward(self, outputs: Tensor, targets: Tensor, *further: Tensor) -> dict[str, Tensor]:
        named = {slot.name: tensor for slot, tensor in zip(self.slots[2:], further)}
        losses = self.module(outputs, targets, **named, **self.args)
        if not (
            isinstance(losses, Tensor) and losses.is_floating_point() and losses.shape[:1] in ((), outputs.shape[:1])
        ):
            found = f"the shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            problem = f"for {outputs.shape[0]} examples the loss gives {found}"
            raise self.refuse(problem, "return a tensor with a loss for each example, or their mean")
        return {MAIN: losses}


def shape_of(written: list[Any]) -> Shape:
    assert all(isinstance(axis, int) or axis in (ROWS, LENGTH) for axis in written)
    return tuple(written)
