"""Meshes, and what a partition spec means on one."""

import math
import operator
import os
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from .. import _C, _device_module
from .._distributed import ensure_group

Axis = int | str
Spec = Sequence[Axis | Sequence[Axis] | None]
#: For each dimension, the axes of a mesh that split it, from the outermost.
Axes = Sequence[Sequence[int]]


class LocalMesh(DeviceMesh):
    """Devices of this process, which need no process group."""

    def __init__(self, layout: torch.Tensor, names: tuple[str, ...] | None) -> None:
        first = int(layout.flatten()[0])
        super().__init__("weft", layout, mesh_dim_names=names, _init_backend=False, _rank=first)
        self.sizes, self.devices = list(layout.shape), layout.flatten().tolist()


def _check_order(layout: torch.Tensor) -> None:
    """A process group sorts its ranks, so DTensor would gather the shards in another order."""
    if any((layout.diff(dim=axis) < 0).any() for axis in range(layout.dim())):
        raise ValueError(
            f"the ranks of a mesh must rise along each axis, unlike {layout.tolist()}; sort them"
        )


class Mesh:
    """The ranks ``device_ids``, laid out in ``shape``. Every rank must make the same one.

    It joins the job that ``torchrun`` has started, unless there is a process group already. It
    keeps ``device_ids``, ``mesh_shape`` and ``axis_names``, and PyTorch's own ``device_mesh``.

    On a PJRT plugin, a job of one process needs no group, and the ids are the plugin's devices.
    """

    def __init__(
        self,
        device_ids: Iterable[SupportsIndex],
        shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(device_ids, Iterable) or not isinstance(shape, Iterable):
            raise ValueError(
                f"a mesh takes its ranks and its shape, not {device_ids!r} and {shape!r}; "
                "write Mesh(range(4), (2, 2)), for example"
            )
        self.device_ids = [operator.index(rank) for rank in device_ids]
        self.mesh_shape = tuple(shape)
        self.axis_names = None if axis_names is None else tuple(axis_names)
        count = len(self.device_ids)
        if min(self.mesh_shape, default=0) < 1 or math.prod(self.mesh_shape) != count:
            raise ValueError(
                f"a mesh of shape {self.mesh_shape} cannot hold {count} devices; "
                f"give positive sizes whose product is {count}"
            )
        names = self.axis_names
        if names is not None and (
            isinstance(axis_names, str) or not len(set(names)) == len(names) == len(self.mesh_shape)
        ):
            raise ValueError(
                f"give a different name to each of {len(self.mesh_shape)} axes, not {axis_names!r}"
            )
        layout = torch.tensor(self.device_ids, device="cpu").view(self.mesh_shape)
        if (available := self._local_device_count()) is not None:
            if len(set(self.device_ids) & set(range(available))) != count:
                raise ValueError(
                    f"device_ids must be different devices below {available}, but are "
                    f"{self.device_ids}; for the CPU's plugin, CPU_NUM_DEVICES sets their number"
                )
            self.device_mesh: DeviceMesh = LocalMesh(layout, names)
            return
        ensure_group()
        ranks = dist.get_world_size()
        if len(set(self.device_ids) & set(range(ranks))) != count:
            raise ValueError(
                f"device_ids must be different ranks below {ranks}, but are {self.device_ids}; "
                f"each device is a process, so start more with torchrun --nproc-per-node"
            )
        _check_order(layout)
        self.device_mesh = DeviceMesh("weft", layout, mesh_dim_names=names)

    @staticmethod
    def _local_device_count() -> int | None:
        """None unless this process drives all of a mesh's devices, through a compiler."""
        ranks = dist.get_world_size() if dist.is_initialized() else os.environ.get("WORLD_SIZE", 1)
        return _device_module.device_count() if _C.partitions_graphs() and int(ranks) == 1 else None

    def size(self) -> int:
        """Returns the number of ranks."""
        return len(self.device_ids)

    def shape(self) -> dict[Axis, int]:
        """Returns the size of each axis, by its name or else its number."""
        axes: Iterable[Axis] = self.axis_names or range(len(self.mesh_shape))
        return dict(zip(axes, self.mesh_shape, strict=True))

    def __repr__(self) -> str:
        return f"Mesh({self.device_ids}, {self.mesh_shape}, {self.axis_names})"


def device_mesh_of(mesh: object) -> DeviceMesh:
    if isinstance(mesh, Mesh):
        return mesh.device_mesh
    if isinstance(mesh, LocalMesh):
        return mesh
    if isinstance(mesh, DeviceMesh) and mesh.device_type == "weft":
        _check_order(mesh.mesh)
        return mesh
    raise ValueError(
        f"expected a mesh, but got {mesh!r}; pass weft.spmd.Mesh(device_ids, shape, axis_names) "
        f'or init_device_mesh("weft", shape)'
    )


def _number_of(axis: object, mesh: DeviceMesh) -> int:
    names = mesh.mesh_dim_names or ()
    if isinstance(axis, str) and axis in names:
        return names.index(axis)
    if (
        isinstance(axis, SupportsIndex)
        and not isinstance(axis, bool)
        and 0 <= operator.index(axis) < mesh.ndim
    ):
        return operator.index(axis)
    raise ValueError(f"the mesh has no axis {axis!r}; use one of {[*names, *range(mesh.ndim)]}")


def axes_for(spec: object, mesh: DeviceMesh, rank: int) -> Axes:
    if not isinstance(spec, tuple | list | range) or len(spec) != rank:
        raise ValueError(
            f"the spec of a tensor with {rank} dimensions cannot be {spec!r}; give a tuple of "
            f"{rank} entries, each None, an axis of the mesh or a tuple of axes"
        )
    axes: list[list[int]] = []
    for entry in spec:
        axes.append([])
        for given in (
            () if entry is None else entry if isinstance(entry, tuple | list) else (entry,)
        ):
            axis = _number_of(given, mesh)
            if any(axis in own for own in axes):
                raise ValueError(
                    f"the spec {spec!r} repeats the axis {given!r}; use each axis once"
                )
            axes[-1].append(axis)
    return axes


def splits_of(axes: Axes, sizes: Sequence[int]) -> list[tuple[int, int, int, int]]:
    """As the extension module takes them: a dimension, and the part of an axis that splits it."""
    return [(d, a, 1, sizes[a]) for d, own in enumerate(axes) for a in own if sizes[a] > 1]


def placements_of(axes: Axes, mesh: DeviceMesh) -> list[Placement]:
    placements: list[Placement] = [Replicate()] * mesh.ndim
    for dim, own in enumerate(axes):
        for position, axis in enumerate(own):
            # DTensor splits in the mesh's order, so an axis must skip over those that outrank it.
            skipped = math.prod(mesh.size(outer) for outer in own[:position] if outer > axis)
            placements[axis] = (
                Shard(dim) if skipped == 1 else _StridedShard(dim, split_factor=skipped)
            )
    return placements
