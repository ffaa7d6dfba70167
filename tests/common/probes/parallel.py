import contextlib
import os

import torch
import torch.distributed as dist
import torch.distributed.fsdp
from harness import cpu_only, sample
from torch.distributed.utils import _recursive_to
from torch_weft import spmd

from . import own_process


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


def shard_host_modules():
    for backend, device in (("gloo", "cpu"), (None, "weft")):
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        try:
            model, x = torch.nn.Linear(3, 2), sample(4, 3)
            expected = model(x)
            dist.fsdp.fully_shard(model)
            assert model.weight.device.type == device
            result = model(x)
            torch.testing.assert_close(result, expected)
            result.sum().backward()
            assert model.bias.grad.full_tensor().tolist() == [4, 4]
        finally:
            dist.destroy_process_group()


@cpu_only
@own_process
def stream_of_any_rank():
    os.environ["RANK"] = "3"
    torch.weft.set_device(3)
    # How DistributedDataParallel moves its inputs.
    (moved,) = _recursive_to(torch.ones(2, device="weft:0"), torch.device("weft", 3), True)
    assert moved.device.type == "weft"


@cpu_only
def leave_module_in_place():
    model, x = torch.nn.Linear(4, 2), sample(3, 4)
    expected = model(x)
    torch.testing.assert_close(torch.nn.DataParallel(model)(x), expected)
    assert model.weight.is_cpu


def move_inputs():
    model, x = torch.nn.Linear(4, 2), sample(3, 4)
    expected = model(x)
    result = torch.nn.DataParallel(model.to("weft"))(x)
    torch.testing.assert_close(result, expected.to("weft"))
    wrapped = torch.nn.DataParallel(model.cpu())
    optimizer = torch.optim.SGD(wrapped.parameters(), 1.0)
    with torch.inference_mode():
        torch.testing.assert_close(wrapped(x.to("weft")), expected.to("weft"))
    wrapped(x.to("weft")).sum().backward()
    before = model.bias.detach().clone()
    optimizer.step()
    torch.testing.assert_close(model.bias.detach(), before - 3)


@own_process
def make_room_for_hooks():
    x = torch.arange(6.0).view(2, 3)
    sharded = spmd.mark_sharding(x.to("weft"), spmd.Mesh([0], (1,), ("data",)), ("data", None))
    assert torch.equal(sharded.renorm(2, 1, 1.0).full_tensor().cpu(), x.renorm(2, 1, 1.0))
