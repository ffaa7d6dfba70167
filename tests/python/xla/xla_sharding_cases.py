"""Run by test_xla.py with PJRT_DEVICE=CPU and CPU_NUM_DEVICES=4."""

import copy
import subprocess
import sys

import pytest
import torch
import torch_weft as weft
import torch_weft.xla
from harness import assert_same
from torch import nn
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

# isort: split
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from torch_xla.distributed.spmd.debugging import visualize_tensor_sharding
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel

xr.use_spmd()
GRID = xs.Mesh(range(4), (2, 2), ("fsdp", "model"))
spec_of = torch_xla._XLAC._get_xla_sharding_spec


def held():
    weft.sync(wait=True)
    return torch.tensor([torch.weft.memory_allocated(device) for device in range(4)])


def test_only_a_process_that_needs_several_devices_gets_the_plugin(monkeypatch):
    assert (xr.global_runtime_device_count(), xr.world_size(), xr.device_type()) == (4, 1, "CPU")
    monkeypatch.setenv("WORLD_SIZE", "4")
    info = subprocess.check_output([sys.executable, "-m", "torch_weft", "info"], text=True)
    assert "target   cpu" in info and "PJRT_DEVICE is CPU" in info


def test_the_callers_own_tensor_is_sharded():
    for device in torch_xla.devices():
        torch.empty(0, device=device)
    host, before = torch.randn(64, 32), held()
    x = host.to("xla")
    assert spec_of(x) == ""
    sharded = xs.mark_sharding(x, GRID, ("model", "fsdp"))
    assert (held() - before).tolist() == [host.nbytes // 4] * 4
    assert sharded.global_tensor is x and type(x) is torch.Tensor
    assert sharded.sharding_spec == spec_of(x) == "{devices=[2,2]0,2,1,3}"
    assert "rank 2" in visualize_tensor_sharding(x)
    shards = sharded.local_shards
    assert torch.equal(shards[1].data, host[32:, :16])
    for shard in shards:
        shard.data += 1
    sharded.load_local_shards_(shards)
    sharded *= 2
    assert spec_of(x) == "{devices=[2,2]0,2,1,3}"
    xs.clear_sharding(sharded)
    assert spec_of(x) == ""
    assert_same(x, (host + 1) * 2)


def test_gradients_pass_through_every_way_of_marking():
    x = torch.ones(4, 2).to("xla").requires_grad_()
    doubled = xs.mark_sharding(x * 2, GRID, ("fsdp", None))
    assert isinstance(doubled + 1, xs.XLAShardedTensor)
    assert doubled.sharding_type == xs.ShardingType.PARTIAL
    (doubled + xs.mark_sharding_with_gradients(x, GRID, (None, "model"))).sum().backward()
    assert_same(x.grad, torch.full((4, 2), 3.0))
    leaf = distribute_tensor(x, init_device_mesh("xla", (4,)), [Shard(0)])
    assert leaf.is_leaf and leaf.sharding_spec == "{devices=[4,1]0,1,2,3}"
    with pytest.raises(ValueError, match="move it"):
        xs.mark_sharding(torch.ones(4), GRID, (0,))


def test_fully_sharded_training_has_eagers_weights_and_a_sharded_state():
    plain = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2, bias=False))
    ours = SpmdFullyShardedDataParallel(copy.deepcopy(plain), mesh=xs.get_1d_mesh("fsdp"))
    ours.module.load_state_dict(plain.state_dict())
    batches = list(torch.randn(3, 8, 4))
    sharding = xs.ShardingSpec(xs.get_1d_mesh("fsdp"), ("fsdp", None))
    for model, loader in [
        (plain, batches),
        (ours, MpDeviceLoader(batches, "xla", input_sharding=sharding)),
    ]:
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    assert_same(list(ours.parameters()), list(plain.parameters()))
    assert spec_of(batch) == "{devices=[4,1]0,1,2,3}"
    momentum = optimizer.state[ours[2].weight]["momentum_buffer"]
    assert spec_of(ours[2].weight) == spec_of(momentum) == "{devices=[1,4]0,1,2,3}"
