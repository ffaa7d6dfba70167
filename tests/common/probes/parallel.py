import os

import torch
import torch.distributed as dist
import torch.distributed.fsdp
import torch_weft as weft
from harness import cpu_only, sample
from torch.distributed.utils import _recursive_to
from torch.nn.modules._functions import SyncBatchNorm
from torch_weft import spmd

from . import own_process
from .process_groups import alone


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


@alone()
def keep_records_on_host():
    for options in ({"find_unused_parameters": True}, {"static_graph": True}):
        layer = torch.nn.Linear(2, 1)
        layer.unused = torch.nn.Parameter(torch.ones(1))
        model = torch.nn.parallel.DistributedDataParallel(layer.to("weft"), **options)
        with weft.forbid_sync():
            for _ in range(3):
                model(torch.ones(2, device="weft")).backward()
        assert (layer.bias.grad.item(), layer.unused.grad) == (3, None)


@alone()
def count_empty_batches_as_zero():
    x = sample(4, 3)
    with weft.forbid_sync():
        y = SyncBatchNorm.apply(x.to("weft"), *[None] * 4, 1e-5, 0.1, dist.group.WORLD, 1)
    torch.testing.assert_close(y.cpu(), torch.nn.BatchNorm1d(3)(x))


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
