"""Trains a network with its batches and weights sharded, by annotation alone.

torchrun --standalone --nproc-per-node 4 examples/sharding.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_weft as weft
from torch import nn
from torch_weft.spmd import Mesh, mark_sharding, visualize


def main() -> None:
    dist.init_process_group()
    ranks = dist.get_world_size()
    width = 2 if ranks % 2 == 0 else 1
    mesh = Mesh(range(ranks), (ranks // width, width), ("data", "model"))

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 4)).to("weft")
    mark_sharding(model, mesh, {"0.weight": ("model", None), "2.weight": (None, "model")})
    if dist.get_rank() == 0:
        visualize(model.get_parameter("0.weight"))

    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(41):
        # Every rank makes the whole batch, and keeps its own part.
        x = mark_sharding(torch.randn(256, 32).to("weft"), mesh, ("data", None))
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            # Gathering is a collective, so every rank does it.
            whole = loss.full_tensor()  # type: ignore[attr-defined]
            if dist.get_rank() == 0:
                weft.when_ready(lambda value: print(f"loss {value.item():.3f}"), whole)
    weft.sync(wait=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
