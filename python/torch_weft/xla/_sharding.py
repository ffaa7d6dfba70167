"""``mark_sharding`` and its kin. Within one process, a sharded tensor stays a plain one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import _C, spmd
from ..spmd._mesh import LocalMesh, Spec, axes_for, splits_of
from ..spmd._partitioned import Partitioned, axes_of
from . import _collectives, _meshes, _processes, _runtime
from ._sharded_tensor import (
    Mark,
    XLAShardedTensor,
    lay_out,
    mark_of,
    marks,
    restore_marks,
    unwrapped,
)
from ._utils import constant_when_traced


def _on_device(t: object) -> torch.Tensor:
    if not isinstance(t, torch.Tensor):
        raise TypeError(f"expected a tensor to shard, not {type(t).__name__}")
    if t.device.type != "weft":
        raise ValueError(f'a tensor on {t.device} cannot be sharded; move it with .to("xla") first')
    return unwrapped(t)


def _over_ranks(t: torch.Tensor, mesh: DeviceMesh, spec: Any) -> torch.Tensor:
    sharded: Any = spmd.mark_sharding(t, mesh, spec)
    if not isinstance(t, DTensor) and torch._debug_has_internal_overlap(t) != 1:
        # The program may go on with `t`, which then counts as the same on all ranks.
        t.data.copy_(sharded.detach().full_tensor())
    return sharded  # type: ignore[no-any-return]


def mark_sharding(
    t: torch.Tensor, mesh: object = None, partition_spec: Spec | None = None
) -> torch.Tensor:
    """Shards ``t`` itself over ``mesh``, or the global one, and returns an ``XLAShardedTensor``.

    Among several ranks, only a parameter is sharded in place. Any other tensor stays whole, with
    the values of the sharded copy that is returned.
    """
    if torch.compiler.is_compiling():
        return mark_sharding_with_gradients(t, mesh, partition_spec)
    t, device_mesh = _on_device(t), _meshes.resolved(mesh)
    if not isinstance(device_mesh, LocalMesh) or isinstance(t, DTensor):
        return _over_ranks(t, device_mesh, partition_spec)
    axes = axes_for(partition_spec, device_mesh, t.dim())
    lay_out(t, device_mesh, axes)
    hooks = (t._post_accumulate_grad_hooks or {}).values()
    if t.is_leaf and t.requires_grad and _split_gradient not in hooks:
        t.register_post_accumulate_grad_hook(_split_gradient)
    marks[t.untyped_storage()] = Mark(device_mesh, axes, t.shape)
    return XLAShardedTensor(t, device_mesh)


def _split_gradient(leaf: torch.Tensor) -> None:
    """The optimizer's state is computed from it, and so is split too."""
    if (mark := mark_of(leaf)) and type(leaf.grad) is torch.Tensor and not leaf.grad.is_sparse:
        lay_out(leaf.grad, mark.mesh, mark.axes)


def _keep_marks(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A parameter that was overwritten, as from a checkpoint, has taken the source's layout."""
    if not torch.compiler.is_compiling() and marks and _C.partitions_graphs():
        restore_marks(p for group in optimizer.param_groups for p in group["params"])


register_optimizer_step_pre_hook(_keep_marks)


# An operator, so that PyTorch can trace through it.
@torch.library.custom_op("weft_xla::shard", mutates_args=())
def _shard(
    t: torch.Tensor, sizes: list[int], devices: list[int], splits: list[int]
) -> torch.Tensor:
    if t.numel() == 0 or not _C.partitions_graphs():
        return t.clone(memory_format=torch.contiguous_format)
    return _C.shard(t, (sizes, devices, [splits[i : i + 4] for i in range(0, len(splits), 4)]))


_shard.register_fake(lambda t, *_: t.new_empty(t.shape))
_shard.register_autograd(
    lambda ctx, grad: (_shard(grad, *ctx.sharding), None, None, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "sharding", inputs[1:]),
)


@constant_when_traced
def _flat_sharding(mesh: object, spec: object, rank: int) -> tuple[tuple[int, ...], ...] | None:
    device_mesh = _meshes.resolved(mesh)
    if not isinstance(device_mesh, LocalMesh):
        return None
    splits = splits_of(axes_for(spec, device_mesh, rank), device_mesh.sizes)
    return tuple(device_mesh.sizes), tuple(device_mesh.devices), sum(splits, ())


def mark_sharding_with_gradients(
    t: torch.Tensor,
    mesh: object = None,
    partition_spec: Any = None,
) -> torch.Tensor:
    """Returns a sharded copy of ``t``, whose gradient is sharded in the same way."""
    t = _on_device(t)
    sharding = _flat_sharding(
        _meshes.get_global_mesh() if mesh is None else mesh, partition_spec, t.dim()
    )
    if sharding is None or isinstance(t, DTensor):
        return spmd.mark_sharding(t.view_as(t), _meshes.resolved(mesh), partition_spec)
    return _shard(t, *map(list, sharding))  # type: ignore[no-any-return]


class MarkShardingFunction:
    """Its ``apply`` is ``mark_sharding_with_gradients``."""

    apply = staticmethod(mark_sharding_with_gradients)


@torch.no_grad()
def clear_sharding(t: torch.Tensor) -> torch.Tensor:
    """Gathers ``t`` in place, and returns it. Among several ranks, it becomes replicated."""
    whole = _on_device(t)
    if isinstance(whole, nn.Parameter) and isinstance(whole, DTensor):
        return spmd.mark_sharding(whole, whole.device_mesh, [None] * whole.dim())
    if isinstance(whole, DTensor):
        with torch.enable_grad():
            return whole.redistribute(placements=[Replicate()] * whole.device_mesh.ndim)
    marks.pop(whole.untyped_storage(), None)
    if _C.partitions_graphs() and _C.sharding_of(whole):
        whole.data.copy_(whole.cpu())
    return t


@dataclasses.dataclass
class ShardingSpec:
    """A ``mesh`` and a ``partition_spec``, for the ``input_sharding`` of a loader.

    With ``minibatch``, each process loads its own rows of the batch.
    """

    mesh: spmd.Mesh
    partition_spec: Spec
    minibatch: bool = False

    def can_apply(self, t: torch.Tensor) -> bool:
        """Returns whether ``t`` has the spec's number of dimensions. A loader shards no other."""
        return t.dim() == len(self.partition_spec)

    def apply(self, t: torch.Tensor) -> None:
        """Calls ``mark_sharding`` on ``t``."""
        mark_sharding(t, self.mesh, self.partition_spec)

    def __call__(self, t: torch.Tensor) -> torch.Tensor:
        if self.minibatch and t.dim() > 0:
            if self.can_apply(t) and len(t) % (count := _runtime.device_count()):
                raise RuntimeError(
                    f"a minibatch of {len(t)} rows does not divide among {count} devices"
                )
            # Labels too, which would otherwise pass for the same on all ranks.
            t = _collectives.all_gather(t) if _processes.world_size() > 1 else t
        if not self.can_apply(t):
            return t
        return unwrapped(mark_sharding(t, self.mesh, self.partition_spec))


def xla_distribute_tensor(
    tensor: torch.Tensor, device_mesh: DeviceMesh, placements: Sequence[Placement] | None = None
) -> torch.Tensor:
    """What ``distribute_tensor`` calls for a mesh of "xla": ``mark_sharding``, by placements."""
    axes = axes_of(placements or [Replicate()] * device_mesh.ndim, device_mesh, tensor.dim())
    if tensor.device.type != "weft":
        tensor = tensor.detach().to("weft").requires_grad_(tensor.requires_grad)
    return mark_sharding(tensor, device_mesh, axes)


def xla_distribute_module(
    module: nn.Module,
    device_mesh: DeviceMesh,
    partition_fn: Callable[[str, nn.Module, DeviceMesh], object] | None = None,
    input_fn: Callable[..., Any] | None = None,
    output_fn: Callable[..., Any] | None = None,
) -> nn.Module:
    """What ``distribute_module`` calls for a mesh of "xla"."""
    module.to("weft")
    for name, part in module.named_modules() if partition_fn else ():
        partition_fn(name, part, device_mesh)  # type: ignore[misc]
    if input_fn is not None:
        module.register_forward_pre_hook(lambda _, inputs: input_fn(inputs, device_mesh))
    if output_fn is not None:
        module.register_forward_hook(lambda _, inputs, outputs: output_fn(outputs, device_mesh))
    return module


def visualize_tensor_sharding(t: torch.Tensor, **options: object) -> str:
    """Prints and returns the table of ``torch_weft.spmd.visualize``. It takes no ``options``."""
    t = unwrapped(t)
    found = _C.sharding_of(t) if _C.partitions_graphs() and not isinstance(t, DTensor) else None
    if found:
        t = Partitioned(t.detach(), LocalMesh(torch.tensor(found[1]).view(*found[0]), None))
    return spmd.visualize(t)
