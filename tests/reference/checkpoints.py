"""Runs checkpoints in timm or transformers for tests/models/checkpoints.rs: `checkpoints.py TEXT JOBS`.

A job is `{"path": FOLDER_OR_NAME}`, perhaps with `head`, a folder whose classifier it takes. The logits of
each go in the safetensors file `logits`, and a line of JSON with its answer to TEXT is printed. For images,
that has the pixels which the model's own preprocessing makes of `photo.png`, if there is one.
"""

import json
import sys
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import load_file, save_file

from models import integers, noise

FILES = ["*config.json", "tokenizer.json", "model.safetensors"]


def image(channels, height, width):
    return noise("x", height * width * channels).float().reshape(1, height, width, channels).permute(0, 3, 1, 2)


def photo(prepare):
    path = Path("photo.png")
    return prepare(Image.open(path)).permute(1, 2, 0).flatten().tolist() if path.exists() else None


def load(folder, config, head):
    if head:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        model.load_state_dict(
            {name: it for name, it in load_file(f"{head}/model.safetensors").items() if "classifier" in name}, False
        )
        model.config.id2label = dict(enumerate(json.loads(Path(head, "model.json").read_text())["labels"]))
        return model
    model, report = getattr(transformers, config["architectures"][0]).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model


def run(text, path, head=None):
    folder = path if Path(path).is_dir() else snapshot_download(path, allow_patterns=FILES)
    config, answer = json.loads(Path(folder, "config.json").read_text()), {"folder": folder}
    if "architecture" in config:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        settings = timm.data.resolve_model_data_config(model)
        answer["photo"] = photo(timm.data.create_transform(**settings, normalize=False))
        return model(image(*model.pretrained_cfg["input_size"])), answer
    model = load(folder, config, head)
    if "image_size" in config:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        raw = {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}
        answer["photo"] = photo(lambda it: processor(it, **raw).pixel_values[0])
        size = processor.crop_size or processor.size
        return model(image(3, size["height"], size["width"])).logits, answer

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if model.can_generate():
        prompt = tokenizer(text, return_tensors="pt").input_ids
        tokens = model.generate(prompt, max_new_tokens=20, do_sample=False)[0].tolist()
        tokens = tokens[:-1] if tokens[-1] == model.config.eos_token_id else tokens
        answer["continued"] = text + tokenizer.decode(tokens).removeprefix(tokenizer.decode(prompt[0]))
    else:
        answer |= transformers.pipeline("text-classification", model, tokenizer=tokenizer)(text)[0]
    answer["vocabulary"] = config["vocab_size"]
    return model(integers("x", 8, config["vocab_size"])[None]).logits, answer


if __name__ == "__main__":
    with torch.inference_mode():
        results = [run(sys.argv[1], **job) for job in json.loads(sys.argv[2])]
    save_file({str(job): logits.contiguous() for job, (logits, _) in enumerate(results)}, "logits")
    print("\n".join(json.dumps(answer) for _, answer in results))
