"""Trains a small Llama, fully sharded and tensor parallel at once, and survives the loss of a rank.

    torchrun --standalone --nproc-per-node 4 examples/resume.py checkpoints --lose-rank-at 6
    torchrun --standalone --nproc-per-node 2 examples/resume.py checkpoints

The second command goes on from the last checkpoint, with the losses of an unbroken run.
"""

import argparse
import os
import signal
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torch_weft  # noqa: F401
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 64


def llama() -> Any:  # noqa: ANN401
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, use_cache=False, **sizes)
    )


def batch_of(step: int) -> torch.Tensor:
    """Rows that count upwards. They depend on the step alone, and so not on the number of ranks."""
    starts = torch.randint(VOCABULARY, (8, 1), generator=torch.Generator().manual_seed(step))
    return (starts + torch.arange(16)) % VOCABULARY


def shard(model: Any, mesh: DeviceMesh) -> None:  # noqa: ANN401
    attention = {f"{name}_proj": ColwiseParallel() for name in "qkv"}
    mlp = {f"{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    for layer in model.model.layers:
        parallelize_module(
            layer.self_attn, mesh["model"], {**attention, "o_proj": RowwiseParallel()}
        )
        parallelize_module(layer.mlp, mesh["model"], {**mlp, "down_proj": RowwiseParallel()})
        fully_shard(layer, mesh=mesh["data"])
    fully_shard(model, mesh=mesh["data"])


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments}


def restore(folder: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the step to go on from. A checkpoint has its metadata only once it is complete."""
    step = max((int(path.parent.name) for path in folder.glob("*/.metadata")), default=0)
    if step > 0:
        state = state_of(model, optimizer)
        checkpoint.load(state, checkpoint_id=folder / str(step))  # type: ignore[attr-defined]
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="where the checkpoints are kept")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--save-every", type=int, default=4)
    parser.add_argument("--lose-rank-at", type=int, help="the step at which the last rank dies")
    options = parser.parse_args()

    dist.init_process_group(device_id=int(os.environ["LOCAL_RANK"]))
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if ranks not in (2, 4, 8, 16):
        parser.error(f"pairs of ranks share 8 rows equally, which {ranks} ranks cannot")
    mesh = init_device_mesh("weft", (ranks // 2, 2), mesh_dim_names=("data", "model"))
    data = mesh["data"]

    model = llama().to("weft")
    shard(model, mesh)
    # Its parameters lie on two meshes, which one call of a _foreach_ operator may not mix.
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)

    for step in range(restore(options.folder, model, optimizer), options.steps):
        if step == options.lose_rank_at and rank == ranks - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        tokens = batch_of(step).chunk(data.size())[data.get_local_rank()].to("weft")
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()

        dist.all_reduce(mean := loss.detach(), dist.ReduceOp.AVG)
        if rank == 0:
            print(f"step {step} on {ranks} ranks: loss {mean.item():.6f}", flush=True)
        if (step + 1) % options.save_every == 0:
            place = options.folder / str(step + 1)
            checkpoint.save(state_of(model, optimizer), checkpoint_id=place)  # type: ignore[attr-defined]
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
