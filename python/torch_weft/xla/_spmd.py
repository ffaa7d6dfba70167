"""``torch_xla.distributed.spmd``. It is made on demand, since importing DTensor takes a second."""

from typing import NamedTuple

import torch
from torch.distributed.tensor import DTensor

from .. import spmd
from ..spmd._mesh import Spec

_global_mesh: spmd.Mesh | None = None


class _Mesh(spmd.Mesh):
    """``torch_weft.spmd.Mesh``, whose shape is called ``mesh_shape`` here."""

    def __init__(
        self,
        device_ids: range,
        mesh_shape: tuple[int, ...],
        axis_names: tuple[str, ...] | None = None,
    ) -> None:
        super().__init__(device_ids, mesh_shape, axis_names)

    def get_logical_mesh(self) -> object:
        """Returns the ranks as a NumPy array of the mesh's shape."""
        return self.device_mesh.mesh.numpy()


class _ShardingSpec(NamedTuple):
    """A ``mesh`` and a ``partition_spec``, for the ``input_sharding`` of a loader."""

    mesh: spmd.Mesh
    partition_spec: Spec

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        """As in PyTorch/XLA, tensors of another rank are left alone."""
        is_suited = tensor.dim() == len(self.partition_spec)
        return spmd.mark_sharding(tensor, self.mesh, self.partition_spec) if is_suited else tensor


def _mark_sharding(
    t: torch.Tensor, mesh: spmd.Mesh | None = None, partition_spec: Spec | None = None
) -> torch.Tensor:
    """Returns ``t`` as a ``DTensor``. Only a parameter is sharded in place."""
    return spmd.mark_sharding(t, mesh, partition_spec)


def _get_global_mesh() -> spmd.Mesh | None:
    """Returns the mesh that ``set_global_mesh`` was given, or ``None``."""
    return _global_mesh


def _set_global_mesh(mesh: spmd.Mesh) -> None:
    """Keeps ``mesh`` for ``get_global_mesh``."""
    global _global_mesh
    _global_mesh = mesh


# A DTensor stands for the whole already.
DTensor.global_tensor = property(lambda tensor: tensor)  # type: ignore[attr-defined]

NAMES: dict[str, object] = {
    "Mesh": _Mesh,
    "ShardingSpec": _ShardingSpec,
    "XLAShardedTensor": DTensor,
    "mark_sharding": _mark_sharding,
    "get_global_mesh": _get_global_mesh,
    "set_global_mesh": _set_global_mesh,
}
