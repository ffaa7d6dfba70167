"""An operator's call as DTensor sees it, below autograd, and the moves between placements."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate
from torch.utils._pytree import tree_leaves, tree_map_only

#: What all ranks but one hold of a partial value. For the other reductions, each holds the value.
_NEUTRAL = {"sum": 0, "product": 1}


class Call(NamedTuple):
    op: torch._ops.OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def sharded(self) -> list[DTensor]:
        return [t for t in tree_leaves((self.args, self.kwargs)) if isinstance(t, DTensor)]

    def mesh(self) -> DeviceMesh:
        return self.sharded()[0].device_mesh

    def is_on_weft(self) -> bool:
        meshes = {tensor.device_mesh for tensor in self.sharded()}
        return len(meshes) == 1 and meshes.pop().device_type == "weft"

    def by_name(self) -> dict[str, Any]:
        formals = self.op._schema.arguments
        defaults = {a.name: a.default_value for a in formals if a.has_default_value()}
        return (
            defaults | dict(zip((a.name for a in formals), self.args, strict=False)) | self.kwargs
        )

    def written(self) -> list[torch.Tensor]:
        names = [a.name for a in self.op._schema.arguments if a.is_write]
        given = tree_leaves([self.by_name()[name] for name in names])
        return [tensor for tensor in given if tensor is not None]

    def run_with(self, **changes: object) -> Any:  # noqa: ANN401
        given = self.by_name() | changes
        formals = self.op._schema.arguments
        return self.op(
            *(given[a.name] for a in formals if not a.kwarg_only),
            **{a.name: given[a.name] for a in formals if a.kwarg_only},
        )

    def run_on(self, plain: Callable[[DTensor], torch.Tensor]) -> Any:  # noqa: ANN401
        args, kwargs = tree_map_only(DTensor, plain, (self.args, self.kwargs))
        return self.op(*args, **kwargs)


def is_replicated(tensor: DTensor) -> bool:
    return all(placement.is_replicate() for placement in tensor.placements)


def replicated(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)


def moved(tensor: torch.Tensor, mesh: DeviceMesh, placements: Sequence[Placement]) -> DTensor:
    """Keeps the local tensor if it is placed so already. A plain tensor counts as replicated."""
    if not isinstance(tensor, DTensor):
        tensor = replicated(tensor, mesh)
    if tensor.placements == tuple(placements):
        return tensor
    with torch.no_grad():
        return tensor.redistribute(mesh, placements)


def whole(tensor: DTensor) -> torch.Tensor:
    mesh = tensor.device_mesh
    return moved(tensor, mesh, [Replicate()] * mesh.ndim)._local_tensor


def overwrite(target: DTensor, value: torch.Tensor) -> None:
    mesh, local = target.device_mesh, target._local_tensor
    combined = [Replicate() if p.is_partial() else p for p in target.placements]
    local.copy_(moved(value, mesh, combined)._local_tensor)
    for axis, placement in enumerate(target.placements):
        neutral = _NEUTRAL.get(placement.reduce_op) if isinstance(placement, Partial) else None
        if neutral is not None and mesh.get_local_rank(axis) != 0:
            local.fill_(neutral)
