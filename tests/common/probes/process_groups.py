import contextlib
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import cpu_only

from . import own_process


@contextlib.contextmanager
def alone(backend=None, **options):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1, **options)
    try:
        yield
    finally:
        dist.destroy_process_group()


def assert_serves_both(group=None):
    for device in ("cpu", "weft"):
        x = torch.ones(2, device=device)
        dist.all_reduce(x, group=group)
        assert x.tolist() == [1, 1]


def default_to_weft():
    for backend in (None, "weft:weft"):
        with alone(backend):
            assert_serves_both()


@alone()
def shrink_for_both_devices():
    # One rank has none to leave out, so this is the last step of `shrink_group` alone.
    c10d, world = dist.distributed_c10d, dist.group.WORLD
    backend = world._get_backend(torch.device("weft")).shrink([], 0, None)
    assert_serves_both(
        c10d._create_shrunk_process_group(backend, [0], c10d._extract_group_metadata(world), True)
    )


@cpu_only
@own_process
def bind_to_any_rank():
    os.environ["RANK"] = "3"
    with alone(device_id=3):
        assert_serves_both(dist.new_group(device_id=torch.device("weft:3")))


def monitor_barrier():
    for backend in (None, "cpu:gloo,weft:weft"):
        with alone(backend):
            assert dist.monitored_barrier() is None


@alone()
def change_timeout():
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=7))
    assert dist.group.WORLD._get_backend(torch.device("weft")).options._timeout.seconds == 7
