"""Architectures of timm and transformers by name, small and with nothing random in training."""

import random
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

CLASSES, VOCABULARY, LENGTH = 5, 97, 24
TEXT_HEADS = ("SequenceClassification", "CausalLM")
# A config gets those of these that it has.
SMALL = {
    64: "hidden_size d_model n_embd dim embed_dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size",
    2: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers "
    "num_experts_per_tok",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads "
    "num_key_value_heads num_experts num_local_experts n_routed_experts",
    128: "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim n_inner moe_intermediate_size "
    "ffn_hidden_size dff d_inner",
    16: "head_dim d_kv d_head rotary_dim",
    VOCABULARY: "vocab_size",
}


class Wrapped(nn.Module):
    """Gives a score for each class. A language model's are the mean of some logits over the real tokens."""

    def __init__(self, inner: nn.Module, side: int | None) -> None:
        super().__init__()
        self.inner, self.side = inner, side

    def forward(self, x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is None:
            outputs = self.inner(x)
            return getattr(outputs, "logits", outputs)
        # The first IDs are special, and a text ends with 2.
        is_last = attention_mask.cumsum(1) == attention_mask.sum(1, keepdim=True)
        logits = self.inner(torch.where(is_last, 2, x + 3) * attention_mask, attention_mask=attention_mask).logits
        weights = attention_mask[..., None] / attention_mask.sum(1)[:, None, None]
        return (logits[..., :CLASSES] * weights).sum(1) if logits.dim() == 3 else logits


def from_timm(name: str) -> Wrapped:
    import timm

    settings = timm.get_pretrained_cfg(name)
    is_fixed = settings.fixed_input_size or settings.min_input_size
    side = settings.input_size[-1] if is_fixed else 96
    return Wrapped(timm.create_model(name, num_classes=CLASSES), side)


def from_transformers(family: str, head: str) -> Wrapped:
    import transformers

    transformers.logging.set_verbosity_error()
    usual = transformers.AutoConfig.for_model(family).to_dict()
    settings: dict[str, Any] = {name: 0.0 for name, it in usual.items() if isinstance(it, float) and "drop" in name}
    is_text = head in TEXT_HEADS
    if is_text or "num_attention_heads" in usual:
        small = {name: size for size, names in SMALL.items() for name in names.split()}
        settings |= {name: size for name, size in small.items() if name in usual and not isinstance(usual[name], list)}
    if is_text:
        settings |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.AutoConfig.for_model(family, num_labels=CLASSES, **settings)
    config.use_cache = False
    side = usual.get("image_size", 96)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    return Wrapped(model.float(), None if is_text else side if isinstance(side, int) else side[0])


def build(name: str) -> Wrapped:
    """`name` is `timm/MODEL` or `HEAD/FAMILY`."""
    torch.manual_seed(0)
    source, own = name.split("/")
    model = from_timm(own) if source == "timm" else from_transformers(own, source)
    for layer in model.modules():
        for rate in ("p", "drop_prob", "dropout", "attention_dropout"):
            if isinstance(getattr(layer, rate, None), float) and (rate != "p" or "Drop" in type(layer).__name__):
                setattr(layer, rate, 0.0)
    return model


def drawn(seed: int) -> list[Iterator[str]]:
    """For each library, its architectures in a random order. Of timm's that differ only in size, one is taken."""
    import timm
    from transformers.models.auto import modeling_auto

    families: dict[str, list[str]] = {}
    for name in timm.list_models(exclude_filters="test_*"):
        families.setdefault(re.split(r"\d|_", name)[0], []).append(f"timm/{name}")
    heads: dict[str, list[str]] = {}
    for head in (*TEXT_HEADS, "ImageClassification"):
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", head).upper()
        for family in getattr(modeling_auto, f"MODEL_FOR_{words}_MAPPING_NAMES"):
            heads.setdefault(family, []).append(f"{head}/{family}")
    rng = random.Random(seed)
    return [iter([rng.choice(it) for it in rng.sample(list(all.values()), len(all))]) for all in (families, heads)]
