import os

from harness import cpu_only
from torch.distributed.utils import _recursive_to

import torch

from . import own_process


@cpu_only
@own_process
def stream_of_any_rank():
    os.environ["RANK"] = "3"
    torch.weft.set_device(3)
    # How DistributedDataParallel moves its inputs.
    (moved,) = _recursive_to(torch.ones(2, device="weft:0"), torch.device("weft", 3), True)
    assert moved.device.type == "weft"
