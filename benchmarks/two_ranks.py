"""Times a training step of a small Llama on two ranks, on eager with Gloo and on weft.

Each rank has half of the cores. The contenders take turns in the same two processes, and a loss
that differs from eager's fails the run.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch_weft as weft
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import spawn
from transformers import LlamaConfig, LlamaForCausalLM

RANKS, ROUNDS, STEPS = 2, 5, 4
TOLERANCE = 2e-3


def build(kind: str, device: str, group: dist.ProcessGroup) -> Callable[[], torch.Tensor]:
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 688,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
    }
    model = LlamaForCausalLM(LlamaConfig(vocab_size=4000, use_cache=False, **sizes)).to(device)
    ids = torch.randint(0, 4000, (RANKS, 4, 128))[dist.get_rank()].to(device)
    if kind == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    else:
        mesh = DeviceMesh.from_group(group, device)
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def block(step: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
    dist.barrier()
    start = time.perf_counter()
    losses = torch.stack([step().cpu() for _ in range(STEPS)])
    weft.sync(wait=True)
    dist.barrier()
    return (time.perf_counter() - start) / STEPS, losses


def serve(rank: int, folder: str) -> None:
    torch.set_num_threads(max(len(os.sched_getaffinity(0)) // RANKS, 1))
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    groups = {"cpu": dist.new_group(backend="gloo"), "weft": dist.new_group(backend="weft")}
    for kind in ("ddp", "fsdp2"):
        steps = [build(kind, device, group) for device, group in groups.items()]
        (expected, actual), *rounds = ([block(step) for step in steps] for _ in range(ROUNDS + 1))
        torch.testing.assert_close(actual[1], expected[1], rtol=TOLERANCE, atol=0)
        eager_ms, weft_ms = (statistics.median(r[i][0] for r in rounds) * 1e3 for i in (0, 1))
        speedup = statistics.median(theirs[0] / ours[0] for theirs, ours in rounds)
        if rank == 0:
            print(f"{kind:6} eager {eager_ms:6.1f} ms   weft {weft_ms:6.1f} ms   {speedup:.2f}x")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as shared:
        os.environ["WEFT_CACHE_DIR"] = shared
        spawn(serve, (shared,), RANKS)
