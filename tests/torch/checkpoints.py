"""Fine-tunes checkpoints that have to be traced, and compares the engine with their own library before and after.

usage: checkpoints.py ENGINE CASE...      A case is the name of a small checkpoint made here, or of one on the hub.
"""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import tokenizers
import torch
import transformers as hf
from PIL import Image

ENGINE, SHARED = sys.argv[1], Path(__file__).resolve().parents[3] / "shared/data"
WORDS = ["[PAD]", "[UNK]", "[END]", "good", "bad", "film", "very", "a", "."]
TEXTS = ["a good film .", "a very very very bad film", "film"]
SMALL = {"vocab_size": 12, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
SMALL |= {"max_position_embeddings": 40, "eos_token_id": 2}
OWN_CODE = """from transformers import ElectraConfig, ElectraForSequenceClassification
class OwnConfig(ElectraConfig):
    model_type = "own"
class Own(ElectraForSequenceClassification):
    config_class = OwnConfig
"""


def engine(*arguments, python="none", status=0):
    environment = os.environ | {"ENGINE_PYTHON": python}
    done = subprocess.run([ENGINE, *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def save_text_model(model, ends=False):
    model.save_pretrained("checkpoint")
    rules = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    rules.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if ends:
        rules.post_processor = tokenizers.processors.TemplateProcessing("$A [END]", special_tokens=[("[END]", 2)])
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[END]"}
    hf.PreTrainedTokenizerFast(tokenizer_object=rules, **special).save_pretrained("checkpoint")
    rows = [
        f"a {'very ' * (at % 5)}{WORDS[3 + at % 2]} film,{WORDS[3 + at % 2]},{at % 2 * 500 + 1000.5}\n"
        for at in range(64)
    ]
    Path("reviews.csv").write_text("text,mood,price\n" + "".join(rows))
    Path("prose.txt").write_text("a very good film . " * 200)
    return {"type": "data::table", "path": "reviews.csv", "text": "text", "target": "mood", "drop": "price"}


def write_images(side):
    rng = np.random.default_rng(0)
    for at in range(32):
        pixels = rng.integers(100, size=(side, side, 3), dtype=np.uint8) + np.uint8(150 * (at % 2))
        for folder, array in (
            (f"photos/c{at % 2}", pixels),
            ("scans", pixels),
            ("masks", (pixels[..., 0] > 125) * np.uint8(255)),
        ):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(f"{folder}/{at:02}.png")
    return {"type": "data::images", "path": "photos"}


def prepare(case):
    """Writes the checkpoint, and returns the dataset's step."""
    torch.manual_seed(0)
    if case in ("electra", "own-code"):
        data = save_text_model(hf.ElectraModel(hf.ElectraConfig(embedding_size=8, **SMALL)))
        if case == "electra":
            return data | {"target": "price", "drop": "mood", "task": "regression"}
        own = {
            "model_type": "own",
            "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.Own"},
        }
        Path("checkpoint/config.json").write_text(
            json.dumps(json.loads(Path("checkpoint/config.json").read_text()) | own)
        )
        Path("checkpoint/own.py").write_text(OWN_CODE)
        return data
    if case == "qwen3":
        save_text_model(hf.Qwen3ForCausalLM(hf.Qwen3Config(num_key_value_heads=1, head_dim=8, **SMALL)))
        return {"type": "data::text", "path": "prose.txt", "context": 16}
    if case == "neox-classifier":
        return save_text_model(hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(pad_token_id=0, **SMALL)))
    if case == "t5":
        config = hf.T5Config(vocab_size=12, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, eos_token_id=2)
        config.decoder_start_token_id = 0
        return save_text_model(hf.T5ForConditionalGeneration(config), ends=True)
    if case == "timm":
        timm.models.save_for_hf(
            timm.create_model("convnext_atto", num_classes=7), "checkpoint", safe_serialization=True
        )
        return write_images(32)
    if case == "segformer":
        sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
        hf.SegformerModel(hf.SegformerConfig(**sizes)).save_pretrained("checkpoint")
        hf.SegformerImageProcessor().save_pretrained("checkpoint")
        write_images(32)
        return {"type": "data::segmentation", "images": "scans", "masks": "masks"}
    if "bert" not in case:
        write_images(224)
        return {
            "type": "data::images",
            "path": {"train": f"{SHARED}/hymenoptera/train", "test": f"{SHARED}/hymenoptera/val"},
            "size": 224,
        }
    Path("train.tsv").write_text("".join((SHARED / "sst2/train.tsv").read_text().splitlines(True)[:1600]))
    paths = {"train": "train.tsv", "test": f"{SHARED}/sst2/dev.tsv"}
    return {"type": "data::table", "path": paths, "columns": ["text", "label"], "target": "label", "text": "text"}


def gap(case, data, folder):
    """How far the library's outputs for an export are from the engine's own."""
    trust = {"trust_remote_code": case == "own-code"}
    if data["type"] == "data::text" and folder.endswith("first"):
        # An untrained model writes special tokens, which the two print differently.
        return 0.0
    if data["type"] == "data::text":
        model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
        ids = model.generate(**tokenizer("a very", return_tensors="pt"), max_new_tokens=6, suppress_tokens=[9, 10, 11])
        step = {"type": "generate", "model": folder, "prompt": "a very", "tokens": 6, "temperature": 0}
        Path("writing.json").write_text(json.dumps({"steps": {"text": step}}))
        written = json.loads(engine("run", "writing.json", "--json"))["steps"]["text"]["path"]
        ours = Path(written, "generated.txt").read_text()
        return float(ours.split() != tokenizer.decode(ids[0], skip_special_tokens=True).split())
    if "text" in data:
        model, report = hf.AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True, **trust)
        assert not any(report.values()), report
        logits = model(
            **hf.AutoTokenizer.from_pretrained(folder, **trust)(TEXTS, padding=True, return_tensors="pt")
        ).logits
        Path("new.csv").write_text("text\n" + "\n".join(TEXTS))
        printed = engine("predict", folder, "new.csv")
    else:
        files = sorted(Path("scans").iterdir())[:3]
        Path("new").mkdir(exist_ok=True)
        images = [Image.open(file) for file in files]
        for file, image in zip(files, images):
            image.save(f"new/{file.name}")
        if case == "timm":
            model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            logits = model(torch.stack([transform(image) for image in images]))
        else:
            auto = hf.AutoModelForSemanticSegmentation if "masks" in data else hf.AutoModelForImageClassification
            model, report = auto.from_pretrained(folder, output_loading_info=True)
            assert not any(report.values()), report
            logits = model(**hf.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")).logits
        if "masks" in data:
            engine("predict", folder, "new", "--masks", f"{folder}-masks")
            ours = np.stack([np.array(Image.open(f"{folder}-masks/{file.name}")) > 0 for file in files])
            theirs = torch.nn.functional.interpolate(logits, 32, mode="bilinear").argmax(1).numpy()
            return float((ours != theirs).mean() > 0.002)
        printed = engine("predict", folder, "new")
    rows = np.array([row[-logits.shape[1] :] for row in list(csv.reader(io.StringIO(printed)))[1:]], float)
    if logits.shape[1] == 1:
        return float(np.abs(rows / logits.numpy() - 1).max())
    return float(np.abs(np.log(rows) - logits.double().log_softmax(1).numpy()).max())


def check(case):
    data, is_public = prepare(case), "/" in case
    model = {"type": "pretrained", "path": f"hf://{case}" if is_public else "checkpoint"}
    train = {"type": "train", "dataset": {"ref": "data"}, "model": model, "train_dataloader": {"batch_size": 16}}
    rate = 5e-3 if not is_public else 3e-4 if "resnet" in case else 2e-5
    length = {"train_epochs": 3 if "resnet" in case else 1} if is_public else {"train_steps": 150}
    train |= {
        "optimizer": {"type": "adamw", "learning_rate": rate},
        "lr_scheduler": {"type": "linear", "warmup_steps": 4},
    }
    score = {
        "type": "eval",
        "model": {"ref": "model"},
        "dataset": {"ref": "data"},
        "split": "test" if is_public else "train",
    }
    steps = {"data": data, "first": train | {"train_steps": 0}, "model": train | length, "score": score}
    Path("pipeline.json").write_text(json.dumps({"steps": steps}))
    if not is_public:
        for stray in ("token.txt", "upload.py"):
            Path("checkpoint", stray).write_text("# private")
    if case == "electra":
        config = Path("checkpoint/config.json").read_text()
        torch.save({}, "checkpoint/adapter_model.bin")
        Path("checkpoint/config.json").write_text(
            config.replace("{", '{"transformers_weights": "adapter_model.bin",', 1)
        )
        assert "pickle" in engine("run", "-s", "first", python=sys.executable, status=1)
        Path("checkpoint/config.json").write_text(config)
    if case == "own-code":
        assert "trust_remote_code" in engine("run", "-s", "first", python=sys.executable, status=1)
        model["trust_remote_code"] = True
        Path("pipeline.json").write_text(json.dumps({"steps": steps}))
    ran = json.loads(engine("run", "--json", python=sys.executable))["steps"]
    metrics = json.loads(Path(ran["score"]["path"], "metrics.json").read_text())
    quality = metrics.get("accuracy") or metrics.get("r2") or 1 / metrics["perplexity"]
    for step in ("first", "model"):
        engine("export", step, f"exported-{step}")
    assert not [file for file in Path("exported-model").rglob("*") if file.name in ("token.txt", "upload.py")]
    gaps = [gap(case, data, f"exported-{step}") for step in ("first", "model")]
    assert max(gaps) < 1e-4 and quality > 0.8, (case, gaps, metrics)
    if is_public:
        original, first = (hf.AutoModel.from_pretrained(it).state_dict() for it in (case, "exported-first"))
        assert all(first[name].equal(it) for name, it in original.items() if "pooler" not in name)
    print(
        f"{case} loads again: off by {gaps[0]:.0e} at first and {gaps[1]:.0e} at last, and scores {quality:.3f}",
        flush=True,
    )


torch.set_grad_enabled(False)
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()
root = Path.cwd()
for case in sys.argv[2:]:
    (root / case).mkdir(parents=True)
    os.chdir(root / case)
    check(case)
