"""PyTorch/XLA's meshes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy
from torch.distributed.device_mesh import DeviceMesh

from .. import spmd
from ..spmd._mesh import device_mesh_of
from . import _processes, _runtime

_global_mesh: spmd.Mesh | None = None


class Mesh(spmd.Mesh):
    """``torch_weft.spmd.Mesh``, whose ``device_ids`` are a NumPy array."""

    def __init__(
        self,
        device_ids: Iterable[SupportsIndex],
        mesh_shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(device_ids, mesh_shape, axis_names)
        self.device_ids = numpy.array(self.device_ids)  # type: ignore[assignment]

    @staticmethod
    def _local_device_count() -> int | None:
        """One device alone needs no process group either."""
        return _runtime.global_device_count() if _processes.world_size() == 1 else None

    def get_logical_mesh(self) -> Any:
        """Returns the devices as a NumPy array of the mesh's shape."""
        return numpy.reshape(self.device_ids, self.mesh_shape)

    def get_axis_name_idx(self, name: str) -> int | None:
        """Returns the number of the axis ``name``, or ``None``."""
        names = self.axis_names or ()
        return names.index(name) if name in names else None


class HybridMesh(Mesh):
    """Meshes of ``ici_mesh_shape`` with consecutive devices, in a grid of ``dcn_mesh_shape``."""

    def __init__(
        self,
        *,
        ici_mesh_shape: Sequence[int],
        dcn_mesh_shape: Sequence[int] | None = None,
        axis_names: Sequence[str] | None = None,
    ) -> None:
        inner, rank = tuple(ici_mesh_shape), len(ici_mesh_shape)
        outer = tuple(dcn_mesh_shape or (1,) * rank)
        if len(outer) != rank:
            raise ValueError(f"the shapes {inner} and {outer} need the same number of axes")
        blocks = numpy.arange(math.prod(outer + inner)).reshape(outer + inner)
        ids = blocks.transpose([at for axis in range(rank) for at in (axis, rank + axis)])
        super().__init__(ids.flat, [a * b for a, b in zip(outer, inner, strict=True)], axis_names)


def get_1d_mesh(axis_name: str | None = None) -> Mesh:
    """Returns a mesh with all devices along one axis."""
    count = _runtime.global_device_count()
    return Mesh(range(count), (count,), None if axis_name is None else (axis_name,))


def get_global_mesh() -> spmd.Mesh | None:
    """Returns the mesh that ``set_global_mesh`` was given, or ``None``."""
    return _global_mesh


def set_global_mesh(mesh: spmd.Mesh) -> None:
    """Keeps ``mesh``, for the functions that are given none."""
    global _global_mesh
    _global_mesh = mesh


def resolved(mesh: object) -> DeviceMesh:
    """PyTorch's own mesh for "xla" is only a layout."""
    if isinstance(mesh, DeviceMesh) and mesh.device_type == "xla":
        mesh = Mesh(mesh.mesh.flatten().tolist(), mesh.shape, mesh.mesh_dim_names)
    return device_mesh_of(_global_mesh if mesh is None else mesh)
