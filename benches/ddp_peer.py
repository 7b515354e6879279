"""Times PyTorch DDP over Gloo, a core to each rank: `ddp_peer.py MODE WORKLOAD RANKS`. Prints a JSON line.

MODE is eager or compile. The bytes that a rank sends are read off the loopback interface.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.spawn import spawn

from torch_peer import build
from workloads import WORKLOADS, ms_per_update, pool

ROUNDS = 3


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def measure(rank: int, ranks: int, mode: str, name: str, folder: str) -> None:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", init_method=Path(folder, "store").as_uri(), rank=rank, world_size=ranks)
    spec = WORKLOADS[name]
    model = nn.parallel.DistributedDataParallel(build(spec), gradient_as_bucket_view=True, static_graph=True)
    forward = torch.compile(model, dynamic=False) if mode == "compile" else model
    batches = [[torch.from_numpy(array).chunk(ranks)[rank] for array in batch] for batch in pool(spec)]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    def update(step: int) -> None:
        x, y = batches[step % len(batches)]
        optimizer.zero_grad()
        F.cross_entropy(forward(x).flatten(0, -2), y.flatten()).backward()
        if spec["kind"] == "gpt":
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()

    dist.barrier()
    before = loopback_bytes()
    ms = ms_per_update(update, dist.barrier, spec["steps"], ROUNDS)
    sent = (loopback_bytes() - before) / ranks / (spec["steps"] * (ROUNDS + 1))
    if rank == 0:
        print(json.dumps({"peer": f"ddp-{mode}", "workload": name, "ms": round(ms, 4), "bytes": sent}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as shared:
        spawn(measure, (int(sys.argv[3]), sys.argv[1], sys.argv[2], shared), nprocs=int(sys.argv[3]))
