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
from torch import nn

from . import checkpoints, checks, operators, sources
from .failures import Refusal
from .programs import Program
from .shapes import Data, Sizes
from .state import State, write_tensors
from .subjects import MAIN, TARGETS, Loss, Model, Subject
from .variants import Variant, cover, usual_sizes

FORMAT = 1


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

    modes: dict[str, list[Variant]] = {}
    for mode in ("evaluation", "training")[: 1 if isinstance(subject, Loss) else 2]:
        subject.train(mode == "training")
        # After that, since transformers gives its layers their `forward` back in `train`.
        operators.name_gelus(subject)
        try:
            checks.refuse_hidden_state(subject, sizes)
        except Exception as error:
            raise checks.with_shapes(error, subject, sizes) from None
        if isinstance(subject, Model) and data.kind == "next_token":
            checks.refuse_looking_ahead(subject, sizes)
        modes[mode] = cover(subject, set(request["supported"]))
    facts["mixes_examples"] = checks.mixes_examples(subject, sizes)
    if isinstance(subject, Model):
        refuse_reading_targets(modes["evaluation"])

    state = State(subject)
    state.note_changes([it.program for variants in modes.values() for it in variants])
    facts.setdefault("head", last_layer(modes["evaluation"][-1].program, state))
    written = {mode: [it.write(state) for it in variants] for mode, variants in modes.items()}
    graphs = {mode: [graph for graph, _ in variants] for mode, variants in written.items()}
    trace = {"format": FORMAT, "state": state.entries} | facts | graphs
    (folder / "graph.json").write_text(json.dumps(trace, separators=(",", ":")), "utf-8")
    state.write(folder / "constants.safetensors", folder.parent / "weights.safetensors")
    places = {mode: [places for _, places in variants] for mode, variants in written.items()}
    (scratch / "places.json").write_text(json.dumps(places), "utf-8")
    write_sample(subject.eval(), modes["evaluation"][-1], scratch / "sample.safetensors")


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
    names = (state.names[spec.target] for it in sources if (spec := program.specs.get(it)) and spec.kind.name == "PARAMETER")
    return [name.rpartition(".")[0] or name for name in itertools.islice(names, 1)]


def refuse_reading_targets(variants: list[Variant]) -> None:
    for program in (it.program for it in variants):
        inputs = (program.slots.get(node) for node in program.ancestors([program.outputs[MAIN]]))
        if any(slot and slot.name == TARGETS for slot in inputs):
            problem = "in evaluation its logits depend on `targets`, so its scores would be too good"
            raise program.subject.refuse(problem, "use them only for the loss, or only if `self.training`")


def write_sample(subject: Subject, variant: Variant, path: Path) -> None:
    """A batch with the module's own output, which the engine has to reproduce."""
    sizes = Sizes(2, variant.program.sizes.length)
    inputs = subject.draw(sizes, 5)
    tensors = {f"input {slot.name}": it for slot, it in zip(subject.slots, inputs)}
    tensors["sizes"] = torch.tensor([sizes.rows, sizes.length])
    write_tensors(path, tensors | {"output": checks.outputs_of(subject, inputs)[MAIN].float()})
