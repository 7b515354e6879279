"""Saves small random models with timm and transformers, for tests/models/checkpoints.rs."""

import timm
import torch
import transformers
from timm.models._hub import save_for_hf

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
}
ROTATIONS = {
    "rope_type": "llama3",
    "rope_theta": 50.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

torch.manual_seed(0)

config = transformers.LlamaConfig(**SIZES, vocab_size=8, num_key_value_heads=2, rope_parameters=ROTATIONS)
transformers.LlamaForCausalLM(config).save_pretrained("llama", max_shard_size="20KB")
transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json").save_pretrained("llama")

config = transformers.ViTConfig(**SIZES, image_size=16, patch_size=4, num_labels=3)
for name, processor in {
    "vit": transformers.ViTImageProcessor(size=16),
    "deit": transformers.DeiTImageProcessor(size=19, crop_size=16),
    "bit": transformers.BitImageProcessor(size=19, crop_size=16),
}.items():
    transformers.ViTForImageClassification(config).save_pretrained(name)
    processor.save_pretrained(name)

labels = {"label_names": {0: "first", 2: "last"}}
for name, settings in {
    "resnet": {"input_size": (3, 64, 64)},
    "squashed": {"input_size": (3, 64, 64), "crop_mode": "squash", "interpolation": "bilinear", "crop_pct": 0.9},
    "oblong": {"input_size": (3, 40, 64), "crop_pct": 0.8},
}.items():
    model = timm.create_model("resnet18", num_classes=3, pretrained_cfg_overlay=settings)
    save_for_hf(model, name, labels, safe_serialization=True)
