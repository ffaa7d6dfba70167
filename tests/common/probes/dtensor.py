from torch_weft import spmd

import torch

from . import own_process


@own_process
def make_room_for_hooks():
    x = torch.arange(6.0).view(2, 3)
    sharded = spmd.mark_sharding(x.to("weft"), spmd.Mesh([0], (1,), ("data",)), ("data", None))
    assert torch.equal(sharded.renorm(2, 1, 1.0).full_tensor().cpu(), x.renorm(2, 1, 1.0))
