"""Times PyTorch on the workloads: `torch_peer.py MODE [WORKLOAD...]`. Prints JSON lines.

MODE is eager, compile, eager-bf16 or compile-bf16.
"""

import json
import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads import WORKLOADS, Spec, ms_per_update, pool

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, bias=False), nn.LayerNorm(width, bias=False)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Decoder(nn.Module):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(spec["vocab"], spec["width"]))
        self.positions = nn.Parameter(0.02 * torch.randn(spec["context"], spec["width"]))
        self.blocks = nn.Sequential(*(Block(spec["width"], spec["heads"]) for _ in range(spec["layers"])))
        self.norm = nn.LayerNorm(spec["width"], bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.norm(self.blocks(F.embedding(ids, self.tokens) + self.positions)), self.tokens)


def build(spec: Spec) -> nn.Module:
    if spec["kind"] == "gpt":
        return Decoder(spec)
    layers: list[nn.Module] = []
    sizes = spec.get("sizes", [])
    if spec["kind"] == "cnn":
        channels, height, width = spec["image"]
        for out in spec["channels"]:
            layers += [nn.Conv2d(channels, out, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
            channels, height, width = out, height // 2, width // 2
        layers.append(nn.Flatten())
        sizes = [channels * height * width, spec["hidden"], spec["classes"]]
    for fan_in, fan_out in zip(sizes, sizes[1:]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)


def measure(spec: Spec, mode: str) -> float:
    model = build(spec).to(DEVICE)
    batches = [(torch.from_numpy(x).to(DEVICE), torch.from_numpy(y).to(DEVICE)) for x, y in pool(spec)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mode.endswith("bf16")):
            return F.cross_entropy(model(x).flatten(0, -2), y.flatten())

    if mode.startswith("compile"):
        loss = torch.compile(loss, dynamic=False, mode="reduce-overhead" if DEVICE == "cuda" else None)

    def update(step: int) -> None:
        optimizer.zero_grad()
        loss(*batches[step % len(batches)]).backward()
        if spec["kind"] == "gpt":
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()

    return ms_per_update(update, torch.cuda.synchronize if DEVICE == "cuda" else lambda: None, spec["steps"])


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    # TF32, which JAX and the engine use too.
    torch.backends.cuda.matmul.allow_tf32 = True
    for name in sys.argv[2:] or WORKLOADS:
        ms = measure(WORKLOADS[name], sys.argv[1])
        row = {"peer": f"torch-{sys.argv[1]}", "workload": name, "ms": round(ms, 4), "device": DEVICE}
        print(json.dumps(row), flush=True)
