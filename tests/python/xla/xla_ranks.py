"""A PyTorch/XLA program for two devices. See test_xla.py."""

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.distributed.xla_backend
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def trained(model, batches, step):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        step(optimizer)
    return model.weight


def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(6, 4)


def main(index, batches):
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

    expected = trained(layer(), batches, torch.optim.SGD.step)
    halves = batches.chunk(2, 1)[index].to(device)
    torch.testing.assert_close(
        trained(layer().to(device), halves, xm.optimizer_step).cpu(), expected
    )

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
    xm.master_print("both are done")


if __name__ == "__main__":
    xmp.spawn(main, (torch.randn(3, 8, 6),), nprocs=2)
