"""Checkpoints with unusual settings, and the answers of transformers, for tests/models/against_transformers.rs.

`settings.py save` and `settings.py download` write small random models to `saved/`, the latter with public
tokenizers. `settings.py ask` takes those in `exported/`. Each prints a line of JSON for each model, with its
answers to the strings in `texts.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import normalizers, processors

TEXTS: list[str] = json.loads(Path("texts.json").read_text())
PROMPT = "a very good film"
POSITIONS = 48
END = "<|endoftext|>"
CHAT = "{{ bos_token }}{% for it in messages %}{{ it.role }}: {{ it.content }}{{ eos_token }}{% endfor %}"
PUBLIC = {
    "dslim/bert-base-NER": "bert",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "bert",
    "distilbert/distilgpt2": "gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
}
GENERATION: dict[str, dict[str, Any]] = {
    "repetition": {"repetition_penalty": 1.8, "max_new_tokens": 30},
    "ngrams": {"no_repeat_ngram_size": 2, "max_length": 40},
    "banned": {"suppress_tokens": list(range(20, 200)), "begin_suppress_tokens": list(range(200, 290))},
    "bad-words": {"bad_words_ids": [[a, b] for a in range(300) for b in range(a % 3, 300, 3)]},
    "shortest": {"eos_token_id": list(range(250)), "min_new_tokens": 7},
    "least": {"eos_token_id": list(range(250)), "min_length": 17},
    "one-choice": {"do_sample": True, "temperature": 0.7, "min_p": 1.0},
}


def save_model(name: str, family: str, vocabulary: int, head: str = "SequenceClassification", **more: Any) -> Path:
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    ids = {} if family == "bert" else {"bos_token_id": 0, "eos_token_id": 0}
    settings = sizes | ids | {"max_position_embeddings": POSITIONS, "initializer_range": 0.4} | more
    config = transformers.AutoConfig.for_model(family, vocab_size=vocabulary, **settings)
    getattr(transformers, f"AutoModelFor{head}").from_config(config).save_pretrained(f"saved/{name}")
    return Path("saved", name)


def save(name: str, family: str, tokenizer: Any, head: str = "SequenceClassification", **more: Any) -> Path:
    folder = save_model(name, family, len(tokenizer), head, **more)
    tokenizer.save_pretrained(folder)
    return folder


def edit(path: Path, **fields: Any) -> None:
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def save_berts() -> None:
    trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
    trained.train_from_iterator(TEXTS + [it.lower() for it in TEXTS], 300, show_progress=False)

    def bert(**settings: Any) -> Any:
        return transformers.BertTokenizer(vocab=trained.get_vocab(), **settings)

    save("left", "bert", bert(truncation_side="left"), classifier_dropout=0.3)
    save("short", "bert", bert(model_max_length=9, strip_accents=False))
    save("split", "bert", bert(split_special_tokens=True, tokenize_chinese_chars=False))
    edit(save("overruled", "bert", bert()) / "tokenizer_config.json", do_lower_case=False)
    truncation = {"direction": "Left", "max_length": 5, "strategy": "LongestFirst", "stride": 0}
    edit(save("left-in-file", "bert", bert()) / "tokenizer.json", truncation=truncation)

    trained.save_model(str(save_model("vocabulary-alone", "bert", trained.get_vocab_size())))
    folder = save_model("vocabulary", "bert", trained.get_vocab_size() + 3)
    trained.save_model(str(folder))
    edit(folder / "tokenizer_config.json", do_lower_case=False, max_len=20)
    edit(folder / "special_tokens_map.json", additional_special_tokens=["<user>"], cls_token="[MASK]")
    edit(folder / "added_tokens.json", **{"good film": trained.get_vocab_size()})

    backend = bert().backend_tokenizer
    backend.normalizer = normalizers.Sequence(
        [normalizers.Replace(tokenizers.Regex(r"\d+(?!%)|(?i:very)\s+"), "0"), normalizers.Lowercase()]
    )
    save("regex", "bert", transformers.TokenizersBackend(tokenizer_object=backend, pad_token="[PAD]"))

    pieces = tokenizers.SentencePieceUnigramTokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces.train_from_iterator(TEXTS, 200, False, special, unk_token="<unk>")
    scores = [tuple(it) for it in json.loads(pieces.to_str())["model"]["vocab"]]
    save("xlm-roberta", "bert", transformers.XLMRobertaTokenizer(vocab=scores))


def save_gpts() -> None:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, 300, show_progress=False, special_tokens=[END])
    model = json.loads(trained.to_str())["model"]
    files = {"vocab": model["vocab"], "merges": [tuple(it) for it in model["merges"]]}

    def gpt(**settings: Any) -> Any:
        return transformers.GPT2Tokenizer(**files, **settings)

    save("padded-with-end", "gpt2", gpt(add_eos_token=True, pad_token=END), pad_token_id=0)
    save("not-padded", "gpt2", gpt(add_eos_token=True, add_prefix_space=True))
    save("roberta", "bert", transformers.RobertaTokenizer(**files))
    folder = save_model("merges", "gpt2", trained.get_vocab_size())
    trained.save_model(str(folder))
    edit(folder / "tokenizer_config.json", add_bos_token=True, add_prefix_space=True)

    save("ending", "gpt2", gpt(add_eos_token=True, truncation_side="left", padding_side="left"), "CausalLM")
    for name, settings in GENERATION.items():
        edit(save(name, "gpt2", gpt(), "CausalLM") / "generation_config.json", **settings)
    folder = save("older", "gpt2", gpt(), "CausalLM")
    (folder / "generation_config.json").unlink()
    edit(folder / "config.json", repetition_penalty=2.0, max_length=25)
    folder = save("endless", "gpt2", gpt(), "CausalLM", eos_token_id=list(range(250)))
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 9}))


def save_llamas() -> None:
    trained = tokenizers.SentencePieceBPETokenizer()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trained.train_from_iterator(TEXTS, 400, special_tokens=special, limit_alphabet=40, show_progress=False)
    model = json.loads(trained.to_str())["model"]

    def llama(**settings: Any) -> Any:
        merges = [tuple(it) for it in model["merges"]]
        return transformers.LlamaTokenizer(model["vocab"], merges, add_bos_token=True, **settings)

    ids = {"bos_token_id": 1, "eos_token_id": 2}
    save("llama-end", "llama", llama(add_eos_token=True, pad_token="</s>"), pad_token_id=2, **ids)
    save("llama-legacy", "llama", llama(legacy=True), **ids)
    save("llama-no-space", "llama", llama(add_prefix_space=False), **ids)
    # Llama 2 marks spaces in its normalizer, which its class now sets aside.
    marks = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    normalizer = {"type": "Sequence", "normalizers": marks}
    edit(save("llama-2", "llama", llama(), **ids) / "tokenizer.json", normalizer=normalizer, pre_tokenizer=None)

    tokenizer = llama(chat_template={"default": CHAT, "tool_use": "tools"}, extra_special_tokens=["<user>"])
    edit(save("chat", "llama", tokenizer, "CausalLM", **ids) / "generation_config.json", repetition_penalty=1.3)
    backend = llama().backend_tokenizer
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.save("framing.json")


def download() -> None:
    for name, family in PUBLIC.items():
        folder = Path("saved", name.split("/")[1])
        snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "*.txt"], ignore_patterns=["*/*"])
        save_model(folder.name, family, json.loads((folder / "config.json").read_text())["vocab_size"])


def ask(folder: Path) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, config.architectures[0]).from_pretrained(folder)
    answer = {
        "name": folder.name,
        "ids": tokenizer(TEXTS, add_special_tokens=False).input_ids,
        "inputs": sorted(tokenizer("a", "b")),
        "special": {role: it for role, it in tokenizer.special_tokens_map.items() if role != "pad_token"},
        "chat": tokenizer.chat_template,
    }
    if model.can_generate():
        inputs = tokenizer(PROMPT, return_tensors="pt")
        if inputs.input_ids[0, -1] == tokenizer.eos_token_id:
            inputs = {name: it[:, :-1] for name, it in inputs.items()}
        settings, prompt = model.generation_config, inputs["input_ids"][0].tolist()
        answer["tokens"] = None if settings.max_length or settings.max_new_tokens else 12
        limit = {"max_new_tokens": answer["tokens"]} if answer["tokens"] else {}
        ids = model.generate(**inputs, **limit)[0].tolist()
        ends = settings.eos_token_id if isinstance(settings.eos_token_id, list) else [settings.eos_token_id]
        ids = ids[:-1] if ids[-1] in ends else ids
        answer["continued"] = PROMPT + tokenizer.decode(ids).removeprefix(tokenizer.decode(prompt))
        answer["generation"] = {name: it for name, it in settings.to_diff_dict().items() if name[0] != "_"}
        return answer

    def classify(texts: list[str], **options: Any) -> list[float]:
        limit = min(tokenizer.model_max_length, config.max_position_embeddings)
        inputs = tokenizer(texts, truncation=True, max_length=limit, return_tensors="pt", **options)
        return model(**inputs).logits.softmax(-1)[:, 0].tolist()

    answer["probabilities"] = [classify([text])[0] for text in TEXTS]
    if folder.parent.name == "exported":
        answer["batched"] = classify(TEXTS, padding=True)
    return answer


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for write in {"save": [save_berts, save_gpts, save_llamas], "download": [download], "ask": []}[sys.argv[1]]:
        write()
    with torch.inference_mode():
        for path in sorted(Path("exported" if sys.argv[1] == "ask" else "saved").iterdir()):
            print(json.dumps(ask(path)))
