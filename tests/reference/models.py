"""Writes models.json: ten updates of a small model of each family, by PyTorch in double precision.

The first weights and the data come from a formula that tests/models/formula.rs shares, so only the losses
and one number for each final tensor are kept.
"""

import json
import math
import tempfile
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

EXAMPLES, BATCH, UPDATES, CLASSES, WORDS = 16, 8, 10, 3, 11


def noise(name, count):
    seed = sum(place * byte for place, byte in enumerate(name.encode(), 1))
    index = torch.arange(count)
    return ((31 * index * index + 7919 * index + 104729 * seed) % 20011).double() / 10005 - 1


def first_values(name, shape):
    values = noise(name, math.prod(shape)).reshape(shape)
    if len(shape) > 1:
        values = values / math.sqrt(math.prod(shape[1:]))
    else:
        values = values / 8 + name.endswith(("weight", "running_var"))
    return values.float().double()


def integers(name, count, bound):
    return ((noise(name, count) + 1) * 10005).round().long() % bound


def data(kind, side):
    """Keyword arguments of the model, and targets."""
    labels = torch.arange(EXAMPLES) % CLASSES
    if kind in ("images", "masks"):
        x = noise("x", EXAMPLES * 3 * side * side).float().double().reshape(EXAMPLES, 3, side, side)
        masks = integers("y", EXAMPLES * side * side, CLASSES).reshape(EXAMPLES, side, side)
        return [x], labels if kind == "images" else masks
    ids = integers("x", EXAMPLES * side, WORDS).reshape(EXAMPLES, side)
    if kind == "tokens":
        return [ids], integers("y", EXAMPLES * side, WORDS).reshape(EXAMPLES, side)
    real = torch.arange(side) <= 5 * torch.arange(EXAMPLES)[:, None] % side
    return [ids.where(real, WORDS), real.long()], labels


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(3, 5, 3, padding=1), nn.Conv2d(5, 7, 3, padding=1)])
        self.layers = nn.ModuleList([nn.Linear(7 * 3 * 3, 9), nn.Linear(9, CLASSES)])

    def forward(self, x):
        for convolution in self.convolutions:
            x = F.max_pool2d(convolution(x).relu(), 2)
        return self.layers[1](self.layers[0](x.flatten(1)).relu())


def convolutions(inputs, outputs):
    def once(channels):
        return nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(*once(inputs), *once(outputs))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([convolutions(3, 4), convolutions(4, 6), convolutions(6, 8)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(8, 6, 2, 2), nn.ConvTranspose2d(6, 4, 2, 2)])
        self.merge = nn.ModuleList([convolutions(12, 6), convolutions(8, 4)])
        self.head = nn.Conv2d(4, CLASSES, 1)

    def forward(self, x):
        levels = [self.down[0](x)]
        for down in self.down[1:]:
            levels.append(down(F.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for up, merge, skip in zip(self.up, self.merge, levels[::-1], strict=True):
            missing = skip.shape[-1] % 2
            x = merge(torch.cat([skip, F.pad(up(x), (0, missing, 0, missing))], 1))
        return self.head(x).permute(0, 2, 3, 1)


class Declared(nn.Module):
    """What DECLARED declares."""

    def __init__(self):
        super().__init__()

        def block():
            return nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, groups=2), nn.BatchNorm2d(6), nn.SiLU())

        self.stem, self.blocks = nn.Conv2d(3, 6, 3, 2, 1), nn.ModuleList([block(), block()])
        self.up, self.out = nn.ConvTranspose2d(6, 2, 4, 2, 1), nn.Linear(8 * 6 * 6, CLASSES)

    def forward(self, x):
        x = stem = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.out(torch.cat([F.avg_pool2d(self.up(x), 2), stem], 1).flatten(1))


BLOCK = [{"type": "conv", "channels": 6, "groups": 2}, "batch_norm", {"type": "silu", "name": "change"}]
DECLARED = [
    {"type": "conv", "name": "stem", "channels": 6, "stride": 2},
    {"type": "repeat", "name": "blocks", "times": 2, "layers": [*BLOCK, {"type": "add", "from": ["input", "change"]}]},
    {"type": "conv", "name": "up", "channels": 2, "kernel": 4, "stride": 2, "transposed": True},
    {"type": "pool", "name": "pooled", "average": True},
    {"type": "concat", "from": ["pooled", "stem"]},
    "flatten",
    {"type": "linear", "name": "out"},
]


def resnet(block, depths, width, small):
    """timm's, whose stem is otherwise always 64 wide."""
    model = timm.models.ResNet(block, depths, num_classes=CLASSES)
    model.conv1 = nn.Conv2d(3, width, *((3, 1, 1) if small else (7, 2, 3)), bias=False)
    model.bn1, model.fc = nn.BatchNorm2d(width), nn.Linear(8 * width * block.expansion, CLASSES)
    model.maxpool = nn.Identity() if small else model.maxpool
    widths = [width << stage for stage in range(4)]
    for name, stage in timm.models.resnet.make_blocks([block] * 4, widths, depths, width)[0]:
        setattr(model, name, stage)
    return model


def from_transformers(name, **settings):
    kind = getattr(transformers, name)
    config = kind.config_class(hidden_size=24, num_hidden_layers=2, num_attention_heads=4, **settings)
    for field in config.to_dict():
        if field.endswith(("pdrop", "dropout_prob")):
            setattr(config, field, 0.0)
    return kind(config)


def state_of(model, replacement=None):
    """The tensors under their names in a checkpoint, after any replacement of them."""
    if not isinstance(model, transformers.PreTrainedModel):
        model.double().load_state_dict(replacement or {}, strict=False)
        return model, {name: it for name, it in model.state_dict().items() if it.is_floating_point()}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        if replacement:
            save_file(replacement, f"{folder}/model.safetensors")
            model = type(model).from_pretrained(folder, dtype=torch.float64)
        return model, load_file(f"{folder}/model.safetensors")


def case(config, model, kind, side, rate=0.05):
    first = {name: first_values(name, it.shape) for name, it in state_of(model)[1].items()}
    model = state_of(model, first)[0].train()
    (x, *mask), y = data(kind, side)
    optimizer, losses = torch.optim.SGD(model.parameters(), rate), []
    for update in range(UPDATES):
        rows = slice(update * BATCH % EXAMPLES, update * BATCH % EXAMPLES + BATCH)
        outputs = model(x[rows], attention_mask=mask[0][rows]) if mask else model(x[rows])
        loss = F.cross_entropy(getattr(outputs, "logits", outputs).flatten(0, -2), y[rows].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 6))
    tensors = {
        name: [list(it.shape), round((it.flatten() @ noise("check", it.numel())).item() / it.numel() ** 0.5, 6)]
        for name, it in state_of(model)[1].items()
    }
    return {"model": config, "data": kind, "side": side, "learning_rate": rate, "losses": losses, "tensors": tensors}


def cases():
    sizes, blocks = {"width": 24, "layers": 2, "heads": 4}, timm.models.resnet
    texts = {"vocab_size": WORDS + 1, "pad_token_id": WORDS, "max_position_embeddings": 256, "num_labels": CLASSES}
    tokens = {"vocab_size": WORDS, "max_position_embeddings": 9}
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    rope = {"rope_type": "llama3", "rope_theta": 100.0, **scaling}
    llama = {"num_key_value_heads": 2, "intermediate_size": 64, "rms_norm_eps": 1e-5, "rope_parameters": rope}
    our_llama = {"type": "llama", **sizes, "key_heads": 2, "rope_theta": 100, "rope_scaling": scaling}
    vit = {"intermediate_size": 96, "image_size": 12, "patch_size": 4, "num_labels": CLASSES}

    yield "cnn", case({"type": "cnn", "channels": [5, 7], "hidden": [9]}, Cnn(), "images", 13)
    model = resnet(blocks.BasicBlock, [2, 2, 2, 2], 4, small=False)
    yield "resnet18", case({"type": "resnet", "width": 4}, model, "images", 66, 0.001)
    model = resnet(blocks.Bottleneck, [3, 4, 6, 3], 2, small=True)
    yield "resnet50", case({"type": "resnet", "depth": 50, "width": 2}, model, "images", 12, 0.000001)
    yield "unet", case({"type": "unet", "channels": [4, 6, 8]}, UNet(), "masks", 10)
    yield "graph", case({"type": "graph", "layers": DECLARED}, Declared(), "images", 12)
    yield "gpt", case({"type": "gpt", **sizes}, from_transformers("GPT2LMHeadModel", **tokens), "tokens", 9)
    model = from_transformers("GPT2ForSequenceClassification", **texts)
    yield "gpt_classifier", case({"type": "gpt", **sizes}, model, "texts", 9, 0.01)
    model = from_transformers("LlamaForCausalLM", **tokens, **llama)
    yield "llama", case({**our_llama, "tie_embeddings": False}, model, "tokens", 9)
    model = from_transformers("BertForSequenceClassification", intermediate_size=96, **texts)
    yield "bert", case({"type": "bert", **sizes}, model, "texts", 9)
    model = from_transformers("ViTForImageClassification", **vit)
    yield "vit", case({"type": "vit", **sizes, "patch": 4}, model, "images", 12)


if __name__ == "__main__":
    lines = [f'"{name}":{json.dumps(it, separators=(",", ":"))}' for name, it in cases()]
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
