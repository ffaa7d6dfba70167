"""A PyTorch/XLA program for two devices. See test_xla.py."""

import functools
import tempfile

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.functions as xf
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.distributed.xla_backend
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla.distributed import fsdp
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer
from torch_xla.experimental.spmd_fully_sharded_data_parallel import SpmdFullyShardedDataParallel


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)


def trained(model, batches, step=xm.optimizer_step, optimizer=None):
    optimizer = optimizer or sgd(model)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        step(optimizer)
    return model.weight


def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(6, 4)


def check_fully_sharded(index, halves, expected, folder):
    def wrapped():
        model = torch.nn.Sequential(layer())
        policy = functools.partial(fsdp.wrap.size_based_auto_wrap_policy, min_num_params=9)
        model = fsdp.XlaFullyShardedDataParallel(model, auto_wrap_policy=policy)
        model.weight = None
        return model, sgd(model)

    model, optimizer = wrapped()
    assert isinstance(model[0], fsdp.XlaFullyShardedDataParallel)
    assert model[0].weight.to_local().shape == (2, 6)
    trained(model, halves[:1], optimizer=optimizer)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    state["shard_metadata"] = model.get_shard_metadata()
    xm.save(state, path := f"{folder}/{index}.pth", master_only=False)
    xm.rendezvous("saved")
    whole, _ = fsdp.consolidate_sharded_model_checkpoints(f"{folder}/", save_model=False)
    assert torch.equal(whole["0.weight"], model[0].weight.full_tensor().cpu())
    model, optimizer = wrapped()
    model.load_state_dict(torch.load(path)["model"])
    optimizer.load_state_dict(torch.load(path)["optimizer"])
    trained(model, halves[1:], optimizer=optimizer)
    torch.testing.assert_close(model[0].weight.full_tensor().cpu(), expected)


def main(index, batches, folder):
    dist.init_process_group("xla", init_method="xla://")
    assert (xr.global_ordinal(), xr.world_size()) == (index, 2)
    device = torch_xla.device()
    x = torch.arange(4.0, device=device) + 10 * index
    assert xm.all_reduce(xm.REDUCE_SUM, x, scale=0.5).tolist() == [5, 6, 7, 8]
    assert xm.all_reduce(xm.REDUCE_MAX, [x.clone()])[0].tolist() == [10, 11, 12, 13]
    assert xm.all_gather(x[None, :1], 1).tolist() == [[0, 10]]
    assert xm.all_gather(x[0], groups=[[1, 0]]).tolist() == [10, 0]
    assert xm.reduce_scatter(xm.REDUCE_SUM, x, 1.0, 0, 2).tolist() == [[10, 12], [14, 16]][index]
    assert xm.all_to_all(x, 0, 0, 2).tolist() == [[0, 1, 10, 11], [2, 3, 12, 13]][index]
    assert xm.collective_permute(x, [[0, 1], [1, 0]])[0] == 10 - 10 * index
    xm.collective_broadcast([x], 1)
    assert x[0] == 10
    assert xm.rendezvous("here", bytes([index])) == [b"\0", b"\1"]
    assert xm.mesh_reduce("sum", index + 1, sum) == 3
    assert xm.rendezvous(f"alone {index}", b"me", [index]) == [b"me"]
    assert xm.rendezvous("in order", bytes([index]), [1, 0]) == [b"\1", b"\0"]
    assert xm.do_on_ordinals(lambda t: t.device.type, (x,), [1]) == [None, "cpu"][index]
    own = torch.tensor([1.0, 3], device=device) + index
    assert [t.tolist() for t in xm.all_gather([own, own[:1]])] == [[1, 3, 2, 4], [1, 2]]
    places = [torch.zeros(1, device=device)]
    xm.reduce_scatter("sum", [own], 1.0, 0, 2, output=places)
    assert places[0].item() == [3, 7][index]
    torch.manual_seed(index)
    xm.broadcast_master_param(model := torch.nn.Linear(6, 4).to(device))
    assert torch.equal(model.weight.cpu(), layer().weight)

    weights = torch.arange(1.0, 9, device=device) * (1 + 9 * index)
    for collective, gradients in [
        (xm.all_gather, [[11, 22, 33, 44], [55, 66, 77, 88]]),
        (lambda t: xm.reduce_scatter("sum", t, 2.0, 0, 2), [[2, 4, 20, 40]] * 2),
        (lambda t: xm.all_to_all(t, 0, 0, 2), [[1, 2, 10, 20], [3, 4, 30, 40]]),
        (lambda t: xm.collective_permute(t, [[0, 1]]), [[10, 20, 30, 40], [0] * 4]),
        (lambda t: xm.all_reduce("sum", [t * 1])[0], [[11, 22, 33, 44]] * 2),
        (lambda t: xm.collective_broadcast([t := t * 1]) or t, [[11, 22, 33, 44], [0] * 4]),
    ]:
        result = collective(leaf := x.clone().requires_grad_())
        result.backward(weights[: len(result)])
        assert leaf.grad.tolist() == gradients[index]

    for collective, gradients in [
        (lambda t: xm.all_reduce("max", t), [[0, 0], [11, 22]]),
        (lambda t: xm.all_reduce("mul", t), [[22, 88], [11, 66]]),
        (lambda t: xm.reduce_scatter("min", t, 1.0, 0, 2), [[1, 10], [0, 0]]),
        (lambda t: xf.all_reduce("sum", t), [[1, 2], [10, 20]]),
        (lambda t: xf.all_reduce("min", t), [[1, 2], [0, 0]]),
        (xf.all_gather, [[1, 2], [30, 40]]),
    ]:
        result = collective(leaf := own.clone().requires_grad_())
        result.backward(weights[: len(result)])
        assert leaf.grad.tolist() == gradients[index]

    expected = trained(layer(), batches, torch.optim.SGD.step)
    halves = batches.chunk(2, 1)[index].to(device)
    torch.testing.assert_close(
        trained(layer().to(device), halves, xm.optimizer_step).cpu(), expected
    )

    check_fully_sharded(index, halves, expected, folder)
    model = layer().to(device)
    zero = ZeroRedundancyOptimizer(
        model.parameters(), torch.optim.SGD, grad_clipping=False, lr=0.1, momentum=0.5
    )
    torch.testing.assert_close(trained(model, halves, type(zero).step, zero).cpu(), expected)
    assert len(zero.state_dict()["state"]) == 1

    torch.manual_seed(xr.global_ordinal())
    torch.randn(1 + xr.global_ordinal(), device=device)
    xr.use_spmd()
    for draws in (torch.randn(1, 5).to(device), torch.randn(1, 5, device=device)):
        assert torch.equal(*xm.all_gather(draws).cpu())
    mesh, model = xs.Mesh(range(xr.global_runtime_device_count()), (2,), ("x",)), layer().to(device)
    xs.mark_sharding(model.weight, mesh, ("x", None))
    assert isinstance(model.weight, xs.XLAShardedTensor)
    loader = MpDeviceLoader(
        list(batches), device, input_sharding=xs.ShardingSpec(mesh, ("x", None))
    )
    torch.testing.assert_close(
        trained(model, loader, xm.optimizer_step).full_tensor().cpu(), expected
    )
    (shard,) = model.weight.local_shards
    assert model.weight.sharding_spec == "{devices=[2,1]0,1}"
    torch.testing.assert_close(shard.data, expected[tuple(shard.indices)])
    # What stays whole has to be the same on all ranks.
    xs.mark_sharding(own, mesh, ("x",))
    assert own.tolist() == [1, 4]
    mesh = xs.get_1d_mesh("fsdp")
    model = SpmdFullyShardedDataParallel(layer(), mesh=mesh)
    loader = MpDeviceLoader(
        list(halves), device, input_sharding=xs.ShardingSpec(mesh, ("fsdp", None), minibatch=True)
    )
    torch.testing.assert_close(trained(model, loader).full_tensor().cpu(), expected)
    xm.master_print("both are done")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as shared:
        xmp.spawn(main, (torch.randn(3, 8, 6), shared), nprocs=2)
