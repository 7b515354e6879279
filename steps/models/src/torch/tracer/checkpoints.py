"""Models of transformers and timm from a folder, with a head for the data."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from .failures import Refusal
from .shapes import Data
from .subjects import Model

Loaded = tuple[Model, dict[str, Any]]
# What a library needs beside the weights and its config.
COMPANIONS = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model",
    "chat_template.jinja", "generation_config.json", "preprocessor_config.json", "processor_config.json",
)  # fmt: skip
TRICKY_TEXTS = (
    "Hello, World! It's 12345.",
    "naïve café, 東京 and ｆｕｌｌ ﬁ 🙂",
    "a line\nand\ta tab",
    "two  spaces",
    " before",
)


def load(request: dict[str, Any], data: Data, export: Path) -> Loaded:
    """`export` gets the files with which the library will load the trained weights."""
    folder = Path(request["path"])
    if len(data.inputs) > 1:
        names = "`, `".join(slot.name for slot in data.inputs)
        raise Refusal(f"it takes one input, and the data has `{names}`", "`drop` the other columns")
    export.mkdir()
    config = json.loads((folder / "config.json").read_text("utf-8-sig"))
    with patch.object(torch, "load", refuse_pickle):
        if "architecture" in config:
            return from_timm(folder, config, request, data, export)
        for name in (name for name in COMPANIONS if (folder / name).is_file()):
            shutil.copyfile(folder / name, export / name)
        loaded = from_transformers(folder, request, data, export)
    # transformers runs a copy of each file of the checkpoint's own code that it needs.
    imported = {name.rpartition(".")[2] for name in sys.modules if name.startswith("transformers_modules.")}
    for file in (file for file in folder.glob("*.py") if file.stem in imported):
        shutil.copyfile(file, export / file.name)
    return loaded


def refuse_pickle(f: Any, *_: Any, **__: Any) -> None:
    problem = f"its library would load the pickle `{Path(getattr(f, 'name', f)).name}`"
    raise Refusal(problem, "use a copy of the checkpoint that has its weights in `model.safetensors` alone")


def from_timm(folder: Path, config: dict[str, Any], request: dict[str, Any], data: Data, export: Path) -> Loaded:
    import timm

    if len(data.inputs[0].shape) != 4 or data.kind == "pixels":
        raise Refusal("timm's models take an image, and give classes or numbers for all of it")
    rate = request["dropout"]
    rates = {name: 0.0 for name in config.get("model_args", {}) if "drop" in name} | {"drop_rate": rate}
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **({} if rate is None else rates))
    known = config.get("label_names") or [str(at) for at in range(model.num_classes)]
    if not reuse_head(model, list(known), data):
        model.reset_classifier(data.outputs)
    config |= {"num_classes": data.outputs, "label_names": data.labels}
    config.pop("label_descriptions", None)
    config.get("model_args", {}).pop("num_classes", None)
    config["pretrained_cfg"] = config.get("pretrained_cfg", {}) | {"num_classes": data.outputs, "label_offset": 0}
    (export / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    head = model.pretrained_cfg["classifier"]
    facts = {"library": "timm", "head": [head] if isinstance(head, str) else list(head)}
    return Model(model.float(), data), facts


def from_transformers(folder: Path, request: dict[str, Any], data: Data, export: Path) -> Loaded:
    import transformers

    transformers.logging.disable_progress_bar()
    trust = {"trust_remote_code": request["trust_remote_code"], "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    known, is_text = [label for _, label in sorted((config.id2label or {}).items())], bool(data.inputs[0].bound)
    if is_text and request["tokenizer"]:
        compare_tokenizers(request["tokenizer"], transformers.AutoTokenizer.from_pretrained(folder, **trust))
    if data.labels:
        config.id2label, config.label2id = dict(enumerate(data.labels)), {it: at for at, it in enumerate(data.labels)}
        config.problem_type = {"values": "regression", "multi_label": "multi_label_classification"}.get(data.kind)
    for name, value in list(vars(config).items()):
        if request["dropout"] is not None and "drop" in name and isinstance(value, float):
            setattr(config, name, request["dropout"] if "dropout" in name or "pdrop" in name else 0.0)
    if is_text and data.kind != "next_token" and getattr(config, "pad_token_id", None) is None:
        end = getattr(config, "eos_token_id", None)
        config.pad_token_id = end[0] if isinstance(end, list) else end

    task = "SequenceClassification" if is_text else "Image" * (len(data.inputs[0].shape) == 4) + "Classification"
    task = {"next_token": "CausalLM", "pixels": "SemanticSegmentation"}.get(data.kind, task)
    auto = getattr(transformers, "AutoModelFor" + ("AudioClassification" if task == "Classification" else task))
    if type(config) not in auto._model_mapping and auto.__name__ not in getattr(config, "auto_map", {}):
        raise Refusal(f"transformers has no `{auto.__name__}` for `{config.model_type}`, which this data needs")
    model, report = auto.from_pretrained(folder, config=config, use_safetensors=True, ignore_mismatched_sizes=True,
                                         dtype=torch.float32, output_loading_info=True, **trust)  # fmt: skip
    own = dict(model.named_parameters())
    head = [
        name for name in own if model.base_model is not model and not name.startswith(f"{model.base_model_prefix}.")
    ]
    new = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if data.labels and not new & set(head) and not reuse_head(model, known, data):
        model._init_weights(layer := last_layer(model, data.outputs)[1])
        layer.reset_parameters()
    if lacking := sorted(name for name in new & own.keys() if name not in head and "pooler" not in name):
        raise Refusal(
            f"its files lack `{lacking[0]}` and {len(lacking) - 1} other tensors of the model, or have other sizes"
        )

    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(export)
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    if data.kind == "next_token":
        head = [name for name, layer in model.named_modules() if layer is model.get_output_embeddings()]
    ends = getattr(getattr(model, "generation_config", None) or config, "eos_token_id", None)
    facts = {"library": "transformers", "head": head, "end_tokens": [ends] if isinstance(ends, int) else ends or []}

    def call(inputs: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        # Padding comes last, where no token of a language model sees it.
        if data.kind == "next_token":
            # Its embeddings may have room for more tokens than there are.
            logits = model(inputs).logits[..., : data.outputs]
        elif attention_mask is None:
            logits = model(inputs).logits
        else:
            padded = inputs.masked_fill(attention_mask == 0, config.pad_token_id or 0)
            if config.is_encoder_decoder and hasattr(model, "classification_head"):
                return from_end_token(model, padded, attention_mask)
            logits = model(padded, attention_mask=attention_mask).logits
        return nn.functional.interpolate(logits, data.logits[2:], mode="bilinear") if data.kind == "pixels" else logits

    return Model(model, data, call), facts


def from_end_token(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """The logits of T5, BART and their kin, whose own `forward` finds the last end token by selecting with a mask."""
    shifted = {"decoder_input_ids": model._shift_right(ids)} if hasattr(model, "_shift_right") else {}
    hidden = model.base_model(ids, attention_mask=mask, use_cache=False, **shifted)[0]
    ranks = (torch.arange(ids.shape[1]) + 1 + (ids == model.config.eos_token_id) * ids.shape[1]) * mask
    return model.classification_head(hidden[torch.arange(len(ids)), ranks.argmax(1)])


def compare_tokenizers(rules: str, theirs: Any) -> None:
    """A class of transformers may put rules of its own over those in tokenizer.json, which the engine follows."""
    import tokenizers

    ours = tokenizers.Tokenizer.from_str(rules)
    ours.no_padding()
    for text in TRICKY_TEXTS:
        if ours.encode(text).ids != theirs(text)["input_ids"]:
            hint = "load its tokenizer with transformers, and save it into a copy with `save_pretrained`"
            raise Refusal(f"its tokenizer.json and `{type(theirs).__name__}` disagree on {text!r}", hint)


def last_layer(model: nn.Module, outputs: int) -> tuple[str, nn.Module]:
    layers = [(name, it) for name, it in model.named_modules() if isinstance(it, nn.Linear | nn.Conv2d)]
    return next((name, it) for name, it in reversed(layers) if len(it.weight) == outputs)


def reuse_head(model: nn.Module, known: list[str], data: Data) -> bool:
    """Puts the head's rows in the order of the data's labels, if those are the `known` ones."""
    known = [str(at) if label == f"LABEL_{at}" else label for at, label in enumerate(known)]
    if data.kind == "values" or sorted(known) != sorted(data.labels):
        return False
    for parameter in last_layer(model, data.outputs)[1].parameters():
        parameter.data = parameter.data[[known.index(label) for label in data.labels]]
    return True
