"""One request from the engine, from building the module to writing the files."""

import inspect
import itertools
import json
import logging
import random
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import checkpoints, checks, influence, operators, recurrent, sources
from .failures import Refusal, place_in
from .programs import Program, name_of
from .shapes import LENGTH, Data, Sizes
from .state import State, write_tensors
from .subjects import MAIN, TARGETS, Loss, Model, Subject
from .variants import Variant, cover, usual_sizes

FORMAT = 1
RESHAPES = ("view", "reshape", "squeeze", "unsqueeze", "flatten", "permute", "transpose", "contiguous")


def trace(request: dict[str, Any], scratch: Path) -> None:
    """Writes the result into the request's `output`, and into `scratch` what only checks and messages need."""
    prepare(request["seed"])
    data, folder = Data(request["signature"]), Path(request["output"], "graph")
    folder.mkdir()
    subject, facts = build(request, data, folder)
    sizes = usual_sizes(subject)
    checks.warm_up(subject, sizes)
    torch.set_num_threads(request["threads"])
    if subject.max_length > sizes.length:
        try:
            checks.warm_up(subject, Sizes(2, subject.max_length))
        except Refusal as refusal:
            refusal.hint = (
                f"texts have up to {subject.max_length} tokens; set `preprocessing.max_length` to what it takes"
            )
            raise

    with checks.shaken(subject) as moved:
        # A function has no mode.
        names = ("evaluation", "training")[: 1 + isinstance(subject.module, nn.Module)]
        modes = {mode: variants_in(subject.train(mode == "training"), set(request["supported"])) for mode in names}
        facts["mixes_examples"] = influence.mixes_examples(subject, sizes)
        subject.eval()
        state = State(subject)
        state.note_changes([it.program for variants in modes.values() for it in variants])
        if isinstance(subject, Model):
            facts = describe(subject, modes["evaluation"], state) | facts
        written = {mode: [it.write(state) for it in variants] for mode, variants in modes.items()}
        write_sample(subject, modes["evaluation"][-1], moved, scratch / "sample.safetensors")

    graphs = {mode: [graph for graph, _ in variants] for mode, variants in written.items()}
    trace = {"format": FORMAT, "state": state.entries} | facts | graphs
    (folder / "graph.json").write_text(json.dumps(trace, separators=(",", ":")), "utf-8")
    state.write(folder / "constants.safetensors", folder.parent / "weights.safetensors")
    places = {mode: [places for _, places in variants] for mode, variants in written.items()}
    (scratch / "places.json").write_text(json.dumps(places), "utf-8")


def variants_in(subject: Subject, supported: set[str]) -> list[Variant]:
    """Its graphs for the mode that it is in."""
    sizes = usual_sizes(subject)
    # Each time, since transformers gives its layers their `forward` back in `train`.
    operators.name_gelus(subject)
    try:
        checks.refuse_hidden_state(subject, sizes)
    except Exception as error:
        raise checks.with_shapes(error, subject, sizes) from None
    if isinstance(subject, Model) and subject.data.kind == "next_token":
        influence.refuse_looking_ahead(subject, sizes)
    return cover(subject, supported)


def describe(model: Model, evaluation: list[Variant], state: State) -> dict[str, Any]:
    """What the engine must know to use its outputs."""
    programs = [it.program for it in evaluation]
    need_targets = sorted({name for it in programs for name in it.outputs if reads_targets(it, name)})
    if MAIN in need_targets:
        problem = "in evaluation its logits depend on `targets`, so its scores would be too good"
        raise model.refuse(problem, "use them only for the loss, or only if `self.training`")
    last = evaluation[-1].exported.outputs[MAIN]
    while name_of(last) in RESHAPES:
        last = last.args[0]
    if model.data.kind != "values" and name_of(last) in ("softmax", "sigmoid"):
        place = place_in(last.meta.get("stack_trace") or "")
        raise Refusal(f"the module ends with `{name_of(last)}`", "return the logits from before it", place)
    reads_padding = influence.reads_padding(model, usual_sizes(model))
    for name in (name for name in model.unfilled() if reads_padding and ("mask" in name or "len" in name)):
        hint = "name it `attention_mask`, which is 1 at real tokens, or `lengths`"
        raise model.refuse(f"`{name}` gets no value, so the module takes padding for text", hint)
    # With a graph for one length, each text is padded to that.
    reads_padding &= any(LENGTH not in it.fixed for it in programs)
    return {"head": last_layer(programs[-1], state), "need_targets": need_targets, "reads_padding": reads_padding}


def prepare(seed: int) -> None:
    # On one thread the first weights come out the same each time.
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)
    # These choose their way by the batch size, or by whether a gradient is wanted.
    torch.backends.opt_einsum.enabled = False
    torch.backends.mha.set_fastpath_enabled(False)
    # Its checks of arguments branch on the data.
    torch.distributions.Distribution.set_default_validate_args(False)
    recurrent.stand_in_for_packing()
    # The user's file may parse arguments as it is imported.
    del sys.argv[1:]
    logging.disable(logging.WARNING)
    logging.getLogger("torch").propagate = False


def build(request: dict[str, Any], data: Data, folder: Path) -> tuple[Subject, dict[str, Any]]:
    """What to trace, and what the engine should know of it."""
    if "checkpoint" in request:
        return checkpoints.load(request["checkpoint"], data, folder / "export")
    function, args = sources.find(request["source"]), request["args"]
    if "outputs" in request:
        if inspect.isclass(function):
            function, args = sources.construct(function, args, data.facts()), {}
        return Loss(function, sources.with_facts(args, data.facts()), data, request["outputs"]), {}
    is_built = isinstance(function, nn.Module)
    module = function if is_built and not args else sources.construct(function, args, data.facts())
    if not isinstance(module, nn.Module):
        raise Refusal(f"`{request['source']['name']}` gives a {type(module).__name__}", "it must return an `nn.Module`")
    # What `torch.compile` and `DataParallel` wrap.
    module = module.module if isinstance(module, nn.DataParallel) else getattr(module, "_orig_mod", module)
    return Model(module.cpu().float(), data), {}


def last_layer(program: Program, state: State) -> list[str]:
    """That of the last parameter on the way to the logits."""
    sources = (it for node in reversed(program.ancestors([program.outputs[MAIN]])) for it in node.all_input_nodes)
    names = (
        state.names[spec.target] for it in sources if (spec := program.specs.get(it)) and spec.kind.name == "PARAMETER"
    )
    return [name.rpartition(".")[0] or name for name in itertools.islice(names, 1)]


def reads_targets(program: Program, output: str) -> bool:
    inputs = (program.slots.get(node) for node in program.ancestors([program.outputs[output]]))
    return any(slot and slot.name == TARGETS for slot in inputs)


def write_sample(subject: Subject, variant: Variant, moved: dict[str, Tensor], path: Path) -> None:
    """A batch with the module's own output, which the engine has to reproduce with these weights `moved`."""
    sizes = Sizes(2, variant.program.sizes.length)
    inputs = subject.draw(sizes, 5)
    tensors = {f"input {slot.name}": it for slot, it in zip(subject.slots, inputs)}
    tensors |= {f"weight {name}": it for name, it in moved.items()}
    tensors["sizes"] = torch.tensor([sizes.rows, sizes.length])
    output = checks.outputs_of(subject, inputs)[MAIN].float()
    if isinstance(subject, Model) and subject.data.kind == "next_token":
        # The engine may skip the padding, which has no targets. It does not compare what is NaN here.
        lengths = next(it for slot, it in zip(subject.slots, inputs) if slot.is_lengths)
        output = output.masked_fill((torch.arange(sizes.length) >= lengths[:, None])[..., None], torch.nan)
    write_tensors(path, tensors | {"output": output})
