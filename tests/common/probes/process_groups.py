import contextlib

import torch
import torch.distributed as dist


@contextlib.contextmanager
def alone():
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


@alone()
def default_to_weft():
    for device in ("cpu", "weft"):
        x = torch.ones(2, device=device)
        dist.all_reduce(x)
        assert x.tolist() == [1, 1]


@alone()
def monitor_barrier():
    assert dist.monitored_barrier() is None
