"""Times the same three checkpoints as built-in models and as imported PyTorch modules, in turns.

A row has the median milliseconds of an update, by the method of wide.py, and a whole cached run of the imported model.
"""

import argparse
import dataclasses
import os
import statistics
import sys
import tempfile
from pathlib import Path

from cases import Subject
from cases_pretrained import bert, distilgpt2, resnet
from processes import engine_binary, print_header, print_row, run, write_steps

MODULES = """
import timm, transformers
from torch import nn

def resnet(num_classes):
    return timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=num_classes)

class bert(nn.Module):
    def __init__(self):
        super().__init__()
        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, ids, attention_mask):
        return self.model(ids, attention_mask)

def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
"""
UPDATES = {resnet: 8, bert: 24, distilgpt2: 16}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(make.__name__ for make in UPDATES))
    parser.add_argument("--rounds", type=int, default=3)
    args, binary = parser.parse_args(), engine_binary()
    os.environ["ENGINE_PYTHON"] = sys.executable

    print_header("Model", "Built in, ms", "Imported, ms", "Imported / built in", "Cached run, ms")
    for make in (make for make in UPDATES if make.__name__ in args.names or not args.names):
        with tempfile.TemporaryDirectory() as name:
            folder, times = Path(name), [list[float](), list[float]()]
            (folder / "modules.py").write_text(MODULES)
            built_in = make(folder)
            imported = dataclasses.replace(built_in, model={"type": "torch", "module": f"modules.py:{make.__name__}"})
            # The same tokens for both.
            if make is distilgpt2:
                imported.dataset = built_in.dataset | {"tokenizer": "hf://distilbert/distilgpt2/tokenizer.json"}
            for turn in range(args.rounds):
                for own, subject in zip(times, (built_in, imported)):
                    own.append(update_time(binary, subject, folder, (turn, UPDATES[make])))
            command = [binary, "run", str(folder / "pipeline.json"), "-w", str(folder / "workspace")]
            cached = statistics.median(run(command).seconds for _ in range(5))
        ours, theirs = map(statistics.median, times)
        print_row(make.__name__, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f}", f"{cached * 1e3:.0f}")


def update_time(binary: str, subject: Subject, folder: Path, settings: tuple[int, int]) -> float:
    """Another learning rate shares the trace and no update."""
    (turn, updates), seconds = settings, []
    for at, length in enumerate((1, 1, 1 + updates)):
        train = subject.train_step(length)
        train["optimizer"] |= {"learning_rate": 1e-5 * (1 + at + 3 * turn)}
        pipeline = write_steps(folder, {"data": subject.dataset, "model": train})
        seconds += [run([binary, "run", str(pipeline), "-w", str(folder / "workspace")]).seconds]
    return (seconds[2] - seconds[1]) * 1e3 / updates


if __name__ == "__main__":
    main()
