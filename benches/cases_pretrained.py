"""Cases of wide.py on checkpoints from the Hugging Face hub, with all their weights trained."""

import dataclasses
import random
from pathlib import Path

import onnxruntime
import timm
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from cases import Case, Subject, Work, arrays, labels
from torch_jobs import SentenceClassifier
from workloads import Spec

WORDS = ["the", "a", "film", "story", "is", "was", "and", "not", "very", "good", "bad", "long", "new", "old", "time"]
GENERATED = 16  # Tokens in a unit of `generate`.


def pretrained(name: str) -> Spec:
    return {"type": "pretrained", "path": f"hf://{name}"}


def resnet(folder: Path, batches: int = 2) -> Subject:
    name, rows = "timm/resnet18.a1_in1k", 16 * batches
    dataset, cut = arrays(folder, torch.randn(rows, 3, 224, 224), labels(rows), 16)
    module = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=10)
    return Subject(dataset, pretrained(name), module.to(memory_format=torch.channels_last), cut)


def bert(folder: Path, batches: int = 64) -> Subject:
    """Sentences of 5 to 45 words. PyTorch pads each batch to its longest."""
    name, rng, y = "sentence-transformers/all-MiniLM-L6-v2", random.Random(0), labels(32 * batches, 2)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(5, 45))) for _ in y]
    (folder / "data.csv").write_text("text,y\n" + "".join(f"{text},{int(label)}\n" for text, label in zip(texts, y)))
    tokenizer = AutoTokenizer.from_pretrained(name)
    module = SentenceClassifier(AutoModelForSequenceClassification.from_pretrained(name), tokenizer.pad_token_id)
    x = torch.tensor(tokenizer(texts, padding=True)["input_ids"])
    dataset = {"type": "data::table", "path": "data.csv", "target": "y", "text": ["text"]}
    return Subject(dataset, pretrained(name), module, list(zip(x.split(32), y.split(32), strict=True)))


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(ids, use_cache=False).logits


def distilgpt2(folder: Path) -> Subject:
    """Batches of 4 windows of 128 tokens."""
    name, text = "distilbert/distilgpt2", " ".join(random.Random(0).choices(WORDS, k=8 * 4 * 128 + 1))
    (folder / "data.txt").write_text(text)
    ids = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"])
    batches = list(zip(ids[:-1].view(-1, 4, 128), ids[1:].view(-1, 4, 128), strict=True))
    dataset = {"type": "data::text", "path": "data.txt", "context": 128}
    return Subject(dataset, pretrained(name), Logits(AutoModelForCausalLM.from_pretrained(name)), batches)


def generation(name: str) -> Work:
    """Samples among the 50 likeliest tokens. The prompt is a list, which the models go on with for long."""
    prompt, model = "1, 2, 3, 4, 5, 6, 7, 8,", AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(prompt, return_tensors="pt")

    def generate(tokens: int) -> None:
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        model.generate(**inputs, **lengths, do_sample=True, top_k=50, temperature=0.1, pad_token_id=0)

    def check(units: int, stdout: str) -> None:
        text = stdout[stdout.index(prompt) + len(prompt) :]
        assert len(tokenizer(text)["input_ids"]) >= units * GENERATED, "the text ended early"

    def steps(units: int, seed: int) -> Spec:
        sampling = {"tokens": units * GENERATED, "top_k": 50, "temperature": 0.1, "seed": seed}
        return {"text": {"type": "generate", "model": f"hf://{name}", "prompt": prompt} | sampling}

    return Work(steps, lambda _: generate(1 + GENERATED), 8, lambda _: generate(1), check)


def against_onnxruntime(folder: Path, subject: Subject) -> Work:
    """`predict`, beside onnxruntime on PyTorch's export of the same model."""
    module, path, batches = subject.module.eval(), folder / "model.onnx", [x for x, _ in subject.batches]
    if isinstance(module, SentenceClassifier):
        trimmed = [ids[:, : int((ids != module.pad).sum(1).max())] for ids in batches]
        feeds = [{"input_ids": ids, "attention_mask": (ids != module.pad).long()} for ids in trimmed]
        module, free = module.bert, {name: {1: "tokens"} for name in feeds[0]}
    else:
        feeds, free = [{"images": x.contiguous()} for x in batches], {}
    torch.onnx.export(
        module, tuple(feeds[0].values()), path, input_names=list(feeds[0]), dynamic_axes=free, dynamo=False
    )
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def peer(unit: int) -> None:
        session.run(None, {name: it.numpy() for name, it in feeds[unit % len(feeds)].items()})

    return dataclasses.replace(subject.inference("predict"), peer=peer)


PRETRAINED: dict[str, Case] = {
    "train-resnet18": lambda folder: resnet(folder).training(),
    "train-bert": lambda folder: bert(folder).training(),
    "train-distilgpt2": lambda folder: distilgpt2(folder).training(),
    "eval-resnet18": lambda folder: resnet(folder, 10).inference("eval"),
    "eval-bert": lambda folder: bert(folder).inference("eval"),
    "predict-resnet18": lambda folder: resnet(folder, 10).inference("predict"),
    "predict-bert": lambda folder: bert(folder).inference("predict"),
    "onnxruntime-resnet18": lambda folder: against_onnxruntime(folder, resnet(folder, 20)),
    "onnxruntime-bert": lambda folder: against_onnxruntime(folder, bert(folder)),
    "generate-distilgpt2": lambda _: generation("distilbert/distilgpt2"),
    "generate-smollm2": lambda _: generation("HuggingFaceTB/SmolLM2-135M-Instruct"),
}
