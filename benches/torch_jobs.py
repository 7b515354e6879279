"""Does one acceptance pipeline's job in eager f32 PyTorch: `torch_jobs.py NAME [--seed N] [--fashion DIR]`.

Prints one JSON line: the job, the seed, the held-out metrics, `train_seconds` (the training loop)
and `wall_seconds` (from the start of the process, so with imports and data reading; Linux only).
Hyperparameters come from the pipeline file, in the folder $ENGINE_PIPELINES.
"""

import argparse
import gzip
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_peer import Decoder, build
from workloads import Spec

PIPELINES = Path(os.environ.get("ENGINE_PIPELINES", "../shared/pipelines")).resolve()
Metrics = dict[str, float]
Data = tuple[Tensor, Tensor]  # Inputs and targets, one row an example.


def batches(data: Data, size: int, shuffle: bool = False) -> Iterator[Data]:
    x, y = data
    if shuffle:
        return ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(size))
    return zip(x.split(size), y.split(size))


def lr_factor(schedule: Spec | None, step: int, steps: int) -> float:
    if schedule is None:
        return 1.0
    warmup, final = schedule["warmup_steps"], schedule.get("final_ratio", 0.0)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (steps - 1 - warmup)
    left = (1 + math.cos(math.pi * done)) / 2 if schedule["type"] == "cosine" else 1 - done
    return final + (1 - final) * left


def fit(
    model: nn.Module,
    recipe: Spec,
    data: Data,
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy,
    augment: Callable[[Tensor, Tensor], Data] = lambda x, y: (x, y),
    after_epoch: Callable[[], None] = lambda: None,
) -> Metrics:
    size, options = recipe["train_dataloader"]["batch_size"], recipe["optimizer"]
    steps = recipe.get("train_steps") or recipe["train_epochs"] * math.ceil(len(data[0]) / size)
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in weights if p.ndim > 1]},
            {"params": [p for p in weights if p.ndim <= 1], "weight_decay": 0.0},
        ],
        lr=options["learning_rate"],
        betas=tuple(options.get("betas", (0.9, 0.999))),
        weight_decay=options.get("weight_decay", 0.01),
        fused=True,
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: lr_factor(recipe.get("lr_scheduler"), i, steps))
    epoch: Iterator[Data]
    start = time.perf_counter()
    for _ in range(recipe.get("train_epochs", 1)):
        model.train("freeze" not in recipe)  # A frozen backbone keeps its batch norm in eval mode.
        if "train_steps" in recipe:
            epoch = ((data[0][rows], data[1][rows]) for rows in torch.randint(len(data[0]), (steps, size)))
        else:
            epoch = batches(data, size, shuffle=True)
        for batch in epoch:
            x, y = augment(*batch)
            optimizer.zero_grad()
            loss(model(x), y).backward()
            if "clip_grad_norm" in recipe:
                nn.utils.clip_grad_norm_(weights, recipe["clip_grad_norm"], foreach=True)
            optimizer.step()
            scheduler.step()
        after_epoch()
    return {"train_seconds": time.perf_counter() - start}


@torch.inference_mode()
def predict(model: nn.Module, data: Data, size: int) -> Data:
    model.eval()
    return torch.cat([model(x) for x, _ in batches(data, size)]), data[1]


def classification(logits: Tensor, y: Tensor) -> Metrics:
    return {"accuracy": (logits.argmax(1) == y).float().mean().item(), "loss": F.cross_entropy(logits, y).item()}


def random_splits(strata: Tensor, fractions: dict[str, float]) -> dict[str, Tensor]:
    """Rows per split, with each stratum divided in the given proportions."""
    order, edges = torch.randperm(len(strata)), np.cumsum(list(fractions.values()))[:-1]
    groups = [order[strata[order] == stratum] for stratum in strata.unique()]
    parts = [rows.tensor_split([round(edge * len(rows)) for edge in edges]) for rows in groups]
    return {name: torch.cat(rows) for name, rows in zip(fractions, zip(*parts))}


def table(source: Spec, recipe: Spec) -> Metrics:
    import pandas as pd

    if "splits" in source:
        frame = pd.read_csv(PIPELINES / source["path"])
    else:
        options = {"names": source["columns"], "skipinitialspace": True, "na_values": "?", "comment": "|"}
        files = {name: pd.read_csv(PIPELINES / path, **options) for name, path in source["path"].items()}
        frame = pd.concat(files.values(), ignore_index=True)
        rows = dict(zip(files, torch.arange(len(frame)).split([len(file) for file in files.values()])))
    target = frame.pop(source["target"]).replace(source.get("relabel", {}))
    regression = pd.api.types.is_float_dtype(target)
    y = torch.tensor(target.to_numpy(np.float32))[:, None] if regression else torch.tensor(pd.factorize(target)[0])
    if "splits" in source:
        rows = random_splits(torch.zeros(len(y)) if regression else y, source["splits"])

    columns = []
    for _, column in frame.items():
        seen = column.iloc[rows["train"].numpy()]
        if pd.api.types.is_numeric_dtype(column):
            columns.append(((column - seen.mean()) / seen.std(ddof=0)).fillna(0))
        else:
            codes = pd.Index(seen.dropna().unique()).get_indexer(column)
            columns.append(codes[:, None] == np.arange(seen.nunique()))
        if seen.hasnans:
            columns.append(column.isna())
    x = torch.from_numpy(np.column_stack(columns).astype(np.float32, order="C"))
    if regression:
        std, mean = torch.std_mean(y[rows["train"]], correction=0)
        y = (y - mean) / std
    data = {name: (x[split], y[split]) for name, split in rows.items()}

    sizes, layers = [x.shape[1], *recipe["model"]["hidden"]], []
    for fan_in, fan_out in zip(sizes, sizes[1:]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
        if "dropout" in recipe["model"]:
            layers.append(nn.Dropout(recipe["model"]["dropout"]))
    model = nn.Sequential(*layers, nn.Linear(sizes[-1], 1 if regression else int(y.max()) + 1))

    def score(split: str) -> Metrics:
        outputs = predict(model, data[split], 4096)
        return {"rmse": (F.mse_loss(*outputs).sqrt() * std).item()} if regression else classification(*outputs)

    def validate() -> None:
        if "validation_split" in recipe:
            print(score(recipe["validation_split"]), file=sys.stderr)

    timing = fit(model, recipe, data["train"], F.mse_loss if regression else F.cross_entropy, after_epoch=validate)
    return score("test") | timing


def fashion(source: Spec, recipe: Spec) -> Metrics:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress(Path(source["path"], f"{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    spec = recipe["model"]
    shape: tuple[int, ...]
    if spec["type"] == "cnn":
        shape, (hidden,) = (1, 28, 28), spec["hidden"]
        model = build({"kind": "cnn", "image": shape, "channels": spec["channels"], "hidden": hidden, "classes": 10})
    else:
        shape, model = (784,), build({"kind": "mlp", "sizes": [784, *spec["hidden"], 10]})
    train, test = (
        (read(f"{name}-images-idx3", 16).view(-1, *shape).float().div_(255), read(f"{name}-labels-idx1", 8).long())
        for name in ("train", "t10k")
    )
    std, mean = torch.std_mean(train[0])
    for x, _ in (train, test):
        x.sub_(mean).div_(std)
    timing = fit(model, recipe, train)
    return classification(*predict(model, test, 128)) | timing


def double_conv(fan_in: int, fan_out: int) -> nn.Module:
    layers = []
    for channels in (fan_in, fan_out):
        layers += [nn.Conv2d(channels, fan_out, 3, padding=1, bias=False), nn.BatchNorm2d(fan_out), nn.ReLU(True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """The last entry of `channels` is the bottom level."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        rising = list(zip(channels[1:], channels))[::-1]
        self.down = nn.ModuleList(double_conv(a, b) for a, b in zip([3, *channels], channels))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in rising)
        self.merge = nn.ModuleList(double_conv(2 * b, b) for _, b in rising)
        self.head = nn.Conv2d(channels[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in self.down[:-1]:
            skips.append(level(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def nuclei(source: Spec, recipe: Spec) -> Metrics:
    from PIL import Image

    def read(folder: str) -> Tensor:
        return torch.from_numpy(
            np.stack([np.asarray(Image.open(path)) for path in sorted((PIPELINES / folder).iterdir())])
        )

    def flip(x: Tensor, y: Tensor) -> Data:
        chosen = torch.rand(len(x)) < 0.5
        x[chosen], y[chosen] = x[chosen].flip(-1), y[chosen].flip(-1)
        return x, y

    x, y = read(source["images"]).permute(0, 3, 1, 2) / 255, (read(source["masks"]) >= source["threshold"]).long()
    train, test = random_splits(torch.zeros(len(x)), source["splits"]).values()
    std, mean = torch.std_mean(x[train], (0, 2, 3), keepdim=True)
    x = (x - mean) / std
    model = UNet(recipe["model"]["channels"]).to(memory_format=torch.channels_last)
    timing = fit(model, recipe, (x[train], y[train]), augment=flip)
    logits, truth = predict(model, (x[test], y[test]), 8)
    guess = logits.argmax(1)
    iou = [(((guess == c) & (truth == c)).sum() / ((guess == c) | (truth == c)).sum()).item() for c in (0, 1)]
    return {"mean_iou": sum(iou) / 2} | classification(logits, truth) | timing


def shakespeare(source: Spec, recipe: Spec) -> Metrics:
    def loss(logits: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), y.flatten())

    text, context = (PIPELINES / source["path"]).read_text(), source["context"]
    chars = sorted(set(text))
    index = {char: i for i, char in enumerate(chars)}
    ids, cut = torch.tensor([index[char] for char in text]), int(source["splits"]["train"] * len(text))
    train, validation = ids[:cut].unfold(0, context + 1, 1), ids[cut:].unfold(0, context + 1, context)
    model = Decoder(recipe["model"] | {"vocab": len(chars), "context": context})
    for block in model.blocks:
        for layer in (block.qkv, block.up):
            nn.init.normal_(layer.weight, std=0.02)
        for layer in (block.out, block.down):
            nn.init.normal_(layer.weight, std=0.02 / math.sqrt(2 * len(model.blocks)))
    timing = fit(model, recipe, (train[:, :-1], train[:, 1:]), loss)
    metrics = {"loss": loss(*predict(model, (validation[:, :-1], validation[:, 1:]), 32)).item()}

    request = steps_of("shakespeare")["sample"]
    sample = [index[char] for char in request["prompt"]]
    with torch.inference_mode():
        for _ in range(request["tokens"]):
            window = sample[-context:]  # The decoder takes full windows; being causal, it ignores the padding.
            logits = model(torch.tensor([window + [0] * (context - len(window))]))[0, len(window) - 1]
            sample.append(int(torch.multinomial(logits.softmax(0), 1)))
    print("".join(chars[i] for i in sample), file=sys.stderr)
    return metrics | timing


def ants_bees(source: Spec, recipe: Spec) -> Metrics:
    import timm
    from PIL import Image

    model = timm.create_model(recipe["model"]["path"].replace("hf://", "hf-hub:"), pretrained=True, num_classes=2)
    model.to(memory_format=torch.channels_last).requires_grad_(False).get_classifier().requires_grad_(True)
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**config | {"input_size": source["size"], "crop_pct": 1.0})

    def read(split: str) -> Data:
        folders = sorted((PIPELINES / source["path"] / split).iterdir())
        files = [(path, label) for label, folder in enumerate(folders) for path in sorted(folder.iterdir())]
        x = torch.stack([transform(Image.open(path).convert("RGB")) for path, _ in files])
        return x.contiguous(memory_format=torch.channels_last), torch.tensor([label for _, label in files])

    timing = fit(model, recipe, read("train"))
    return classification(*predict(model, read("val"), 16)) | timing


class SentenceClassifier(nn.Module):
    """Trims a batch of padded token ids to its longest sentence and returns the logits."""

    def __init__(self, bert: nn.Module, pad: int) -> None:
        super().__init__()
        self.bert, self.pad = bert, pad

    def forward(self, ids: Tensor) -> Tensor:
        ids = ids[:, : int((ids != self.pad).sum(1).max())]
        return self.bert(input_ids=ids, attention_mask=ids != self.pad).logits


def sst2(source: Spec, recipe: Spec) -> Metrics:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = recipe["model"]["path"].removeprefix("hf://")
    tokenizer = AutoTokenizer.from_pretrained(name)
    bert = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    model = SentenceClassifier(bert, tokenizer.pad_token_id)

    def read(split: str) -> Data:
        rows = [line.split("\t") for line in (PIPELINES / source["path"][split]).read_text().splitlines()]
        ids = tokenizer([sentence for sentence, _ in rows], padding=True)["input_ids"]
        return torch.tensor(ids), torch.tensor([int(label) for _, label in rows])

    timing = fit(model, recipe, read("train"))
    return classification(*predict(model, read("test"), 32)) | timing


JOBS: dict[str, Callable[[Spec, Spec], Metrics]] = {
    "penguins": table,
    "housing": table,
    "adult": table,
    "fashion-mlp": fashion,
    "fashion-cnn": fashion,
    "nuclei": nuclei,
    "shakespeare": shakespeare,
    "ants-bees": ants_bees,
    "sst2": sst2,
}


def steps_of(name: str) -> Spec:
    return json.loads((PIPELINES / f"{name}.json").read_text())["steps"]


def process_seconds() -> float:
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fashion", metavar="DIR", help="the folder of Fashion-MNIST's four .gz files")
    args = parser.parse_args()
    steps = steps_of(args.name)
    if JOBS[args.name] is fashion:
        steps["data"]["path"] = args.fashion or parser.error(f"{args.name} needs --fashion DIR")
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    metrics = JOBS[args.name](steps["data"], steps["model"]) | {"wall_seconds": process_seconds()}
    print(json.dumps({"job": args.name, "seed": args.seed} | {key: round(value, 4) for key, value in metrics.items()}))


if __name__ == "__main__":
    main()
