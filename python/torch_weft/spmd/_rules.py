"""Operators for which DTensor has no rule, or one that is right only for some shardings."""

from collections.abc import Callable, Sequence

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from ._gathering import report
from ._operands import Call, moved, whole
from ._views import strided_view

aten = torch.ops.aten
_NONE, _MEAN, _SUM = range(3)

#: Returns NotImplemented to leave the call to DTensor.
Rule = Callable[[Call], object]


def _kept(tensors: Sequence[object], mesh: DeviceMesh, dims: Sequence[int]) -> list[Placement]:
    """For each axis, the first sharding that one of the tensors has along one of `dims`."""
    choices = [Shard(dim) for dim in dims]
    placed = [tensor.placements for tensor in tensors if isinstance(tensor, DTensor)]
    return [
        next(
            (p[axis] for p in placed if type(p[axis]) is Shard and p[axis] in choices), Replicate()
        )
        for axis in range(mesh.ndim)
    ]


def _local(call: Call, tensor: torch.Tensor, placements: Sequence[Placement]) -> torch.Tensor:
    if isinstance(tensor, DTensor) and any(
        not old.is_partial() and not old.is_replicate() and new.is_replicate()
        for old, new in zip(tensor.placements, placements, strict=True)
    ):
        report(call)
    return moved(tensor, call.mesh(), placements)._local_tensor


def _joined(
    local: torch.Tensor | None,
    mesh: DeviceMesh,
    placements: Sequence[Placement],
    leading: Sequence[int] = (),
) -> DTensor | None:
    """`leading` has the whole sizes of the dimensions that may be sharded."""
    if local is None:
        return None
    shape = torch.Size([*leading, *local.shape[len(leading) :]])
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(local.contiguous(), mesh, placements, shape=shape, stride=stride)


def _convolution(call: Call) -> object:
    """Splits by batch alone."""
    given, mesh = call.by_name(), call.mesh()
    by_batch = _kept([given["input"], given.get("grad_output")], mesh, [0])
    everywhere = [Replicate()] * mesh.ndim
    results = call.run_with(
        **{
            name: _local(call, tensor, everywhere if name in ("weight", "bias") else by_batch)
            for name, tensor in given.items()
            if isinstance(tensor, torch.Tensor)
        }
    )
    batch = given["input"].shape[:1]
    if call.op is aten.convolution.default:
        return _joined(results, mesh, by_batch, batch)
    summed = [Partial() if placement.is_shard() else placement for placement in by_batch]
    return _joined(results[0], mesh, by_batch, batch), *(
        _joined(result, mesh, summed) for result in results[1:]
    )


def _attention(call: Call) -> object:
    """Splits by batch and by head."""
    given, mesh = call.by_name(), call.mesh()
    query, key, value = (given[name] for name in ("query", "key", "value"))
    placements = _kept([query, key, value], mesh, [0, 1])
    parts = torch.Size(
        mesh.size(axis) for axis, p in enumerate(placements) if p == Shard(1)
    ).numel()
    if query.size(1) != key.size(1) and key.size(1) % parts != 0:
        placements = _kept([query, key, value], mesh, [0])

    def local(tensor: torch.Tensor, is_mask: bool) -> torch.Tensor:
        if not is_mask:
            return _local(call, tensor, placements)
        varying = [Shard(dim) for dim in (0, 1) if tensor.dim() == 4 and tensor.size(dim) != 1]
        return _local(call, tensor, [p if p in varying else Replicate() for p in placements])

    results = call.run_with(
        **{
            name: local(tensor, name == "attn_mask")
            for name, tensor in given.items()
            if isinstance(tensor, torch.Tensor)
        }
    )
    likes = (query, key, value) if "grad_out" in given else (query, query)
    return tuple(
        _joined(result, mesh, placements, like.shape[:2])
        for result, like in zip(results, likes, strict=True)
    )


def _class_loss(call: Call) -> object:
    """DTensor averages the ranks' means, but they may count different numbers of targets."""
    if call.by_name()["reduction"] != _MEAN:
        return NotImplemented
    loss, weight = call.run_with(reduction=_SUM)
    weight = moved(whole(weight), call.mesh(), [Replicate()] * call.mesh().ndim)
    return loss / weight, weight


def _pointwise_loss(call: Call) -> object:
    """Likewise, for shards of different sizes."""
    given = call.by_name()
    if given["reduction"] != _MEAN:
        return NotImplemented
    count = torch.broadcast_shapes(given["self"].shape, given["target"].shape).numel()
    if "grad_output" in given:
        return call.run_with(grad_output=given["grad_output"] / count, reduction=_SUM)
    return call.run_with(reduction=_NONE).sum() / count


_POINTWISE_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss")

RULES: dict[torch._ops.OpOverload, Rule] = {
    aten.as_strided.default: strided_view,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention,
    aten.nll_loss_forward.default: _class_loss,
    aten.nll_loss2d_forward.default: _class_loss,
    aten.binary_cross_entropy_with_logits.default: _pointwise_loss,
    **{
        getattr(aten, name + suffix).default: _pointwise_loss
        for name in (*_POINTWISE_LOSSES, "binary_cross_entropy")
        for suffix in ("", "_backward")
    },
}
