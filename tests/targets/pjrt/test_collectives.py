"""Two processes on loopback, whose values lie with the plugin and have no address."""

import sys

import ranks
import torch
import torch.distributed as dist
import torch_weft as weft
from harness import counting


def exchange(rank, _):
    x = torch.arange(4.0).to("weft") * (rank + 1)
    gathered, part = x.new_empty(8), x.new_empty(2)
    with counting() as counts, weft.forbid_sync():
        dist.all_reduce(x)
        dist.all_gather_into_tensor(gathered, x + rank)
        dist.reduce_scatter_tensor(part, x, dist.ReduceOp.AVG)
        dist.broadcast(gathered[:2].mul_(rank), 1)
        (dist.recv if rank else dist.send)(part, 1 - rank)
        x.add_(1)
    assert sum(counts.library_calls.values()) == 5
    assert (x.tolist(), part.tolist()) == ([1, 4, 7, 10], [0, 3])
    assert gathered.tolist() == [0, 3, 6, 9, 1, 4, 7, 10]


def test_collectives_take_and_give_resident_values(tmp_path):
    assert ranks.run(sys.modules[__name__], 2, tmp_path, "exchange") == {"exchange": ""}


if __name__ == "__main__":
    ranks.serve(globals())
