"""What ``mark_sharding`` returns, and what can be asked of it."""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _C
from ..spmd._mesh import Axes, LocalMesh, splits_of
from ..spmd._partitioned import Partitioned, axes_of, constrained
from ._layouts import Layout, ShardingType, XLAShard


class Mark(NamedTuple):
    mesh: LocalMesh
    axes: Axes
    shape: torch.Size


#: A value belongs to its storage, and so does the way in which it lies on devices.
marks: weakref.WeakKeyDictionary[torch.UntypedStorage, Mark] = weakref.WeakKeyDictionary()


def mark_of(tensor: torch.Tensor) -> Mark | None:
    is_plain = tensor.layout == torch.strided and not isinstance(tensor, DTensor)
    mark = marks.get(tensor.untyped_storage()) if is_plain else None
    return mark if mark is not None and mark.shape == tensor.shape else None


def lay_out(tensor: torch.Tensor, mesh: LocalMesh, axes: Axes) -> None:
    """Moves a plain tensor's value. Autograd sees nothing, since no element changes."""
    data = tensor.data
    if _C.partitions_graphs() and torch._debug_has_internal_overlap(data) != 1:
        data.copy_(constrained(data, mesh, axes))


def restore_marks(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if mark := mark_of(tensor):
            lay_out(tensor, mark.mesh, mark.axes)


def layout_of(tensor: torch.Tensor) -> Layout | None:
    """Within one process it asks the compiler, which starts the pending work."""
    tensor = unwrapped(tensor)
    if isinstance(tensor, DTensor):
        mesh = tensor.device_mesh
        splits = splits_of(axes_of(tensor.placements, mesh, tensor.dim()), mesh.shape)
        return Layout(tensor.shape, mesh.shape, mesh.mesh.flatten().tolist(), splits)
    if _C.partitions_graphs() and (found := _C.sharding_of(tensor)):
        return Layout(tensor.shape, *found)
    mark = mark_of(tensor)
    return mark and Layout(tensor.shape, mark.mesh.sizes, mark.mesh.devices, ())


def get_sharding_spec(tensor: torch.Tensor) -> str:
    """Returns how ``tensor`` is sharded, in XLA's notation, or "" if it is on one device."""
    return str(layout_of(tensor) or "")


def _layout_or_whole(tensor: torch.Tensor) -> Layout:
    return layout_of(tensor) or Layout(tensor.shape, (1,), (tensor.device.index,), ())


def _sharding_type(tensor: torch.Tensor) -> ShardingType:
    """Its ``ShardingType``."""
    return _layout_or_whole(tensor).type


def _local_shards(tensor: Any) -> list[XLAShard]:
    """An ``XLAShard`` for each of this process's devices."""
    layout, tensor = _layout_or_whole(tensor), unwrapped(tensor).detach()
    if isinstance(tensor, DTensor) and not isinstance(tensor, Partitioned):
        sizes, starts = compute_local_shape_and_global_offset(
            tensor.shape, tensor.device_mesh, tensor.placements
        )
        indices = [slice(at, at + size, 1) for at, size in zip(starts, sizes, strict=True)]
        return [layout.shard(tensor.device_mesh.get_rank(), tensor.to_local().cpu(), indices)]
    whole = tensor.cpu()
    places = {device: layout.indices_of(device) for device in sorted(layout.tiles)}
    return [layout.shard(device, whole[tuple(at)], at) for device, at in places.items()]


@torch.no_grad()
def _load_local_shards(tensor: Any, shards: Sequence[XLAShard]) -> None:
    """Overwrites it with ``shards``, which are laid out as ``local_shards`` gives them."""
    own, tensor = _local_shards(tensor), unwrapped(tensor)
    given = {shard.shard_device: shard for shard in shards}
    if {name: shard.data.shape for name, shard in given.items()} != {
        shard.shard_device: shard.data.shape for shard in own
    }:
        raise RuntimeError(
            f"expected a shard of shape {list(own[0].data.shape)} for each of "
            f"{[shard.shard_device for shard in own]}"
        )
    if len(own) > 1 and own[0].indices is ...:
        raise RuntimeError("a replicated tensor has no shards to load; use copy_")
    if isinstance(tensor, DTensor) and not isinstance(tensor, Partitioned):
        tensor.to_local().copy_(shards[0].unpadded_data)
        return
    whole = torch.empty_like(tensor, device="cpu")
    for shard in own:
        place = ... if shard.indices is ... else tuple(shard.indices)
        whole[place] = given[shard.shard_device].unpadded_data
    tensor.copy_(whole)
    restore_marks([tensor])


class _AlsoDTensors(torch._C._TensorMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(instance, DTensor)


class XLAShardedTensor(torch.Tensor, metaclass=_AlsoDTensors):
    """Another name for its ``global_tensor``, to which every operator is passed on.

    Among several ranks a ``DTensor`` takes its place, and has the same members.
    """

    global_tensor: torch.Tensor
    _mesh: LocalMesh

    def __new__(cls, tensor: torch.Tensor, mesh: LocalMesh) -> "XLAShardedTensor":
        # A real alias, for what passes over __torch_function__, as autograd's functions do.
        with torch.inference_mode(tensor.is_inference()):
            self = tensor.as_subclass(cls)
        self.global_tensor, self._mesh = tensor, mesh
        return self

    def __init__(self, *_: object) -> None:
        pass

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        given = {id(t.global_tensor): t for t in tree_leaves((args, kwargs)) if type(t) is cls}
        if not given:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        mesh = next(iter(given.values()))._mesh
        args, kwargs = tree_map_only(torch.Tensor, unwrapped, (args, kwargs or {}))

        def shown(result: torch.Tensor) -> torch.Tensor:
            if id(result) in given:
                return given[id(result)]
            is_dense = type(result) is torch.Tensor and result.layout == torch.strided
            return cls(result, mesh) if is_dense and result.device.type == "weft" else result

        return tree_map_only(torch.Tensor, shown, func(*args, **kwargs))

    sharding_spec = property(get_sharding_spec)
    sharding_type = property(_sharding_type)
    local_shards = property(_local_shards)
    load_local_shards_ = _load_local_shards

    @property
    def placements(self) -> tuple[Placement, ...]:
        """As of a ``DTensor``."""
        return Partitioned(self.global_tensor.detach(), self._mesh).placements

    def full_tensor(self) -> torch.Tensor:
        """Returns ``global_tensor``."""
        return self.global_tensor

    def __repr__(self) -> str:  # type: ignore[override]
        return f"XLAShardedTensor({self.global_tensor!r})"

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return XLAShardedTensor(copy.deepcopy(self.global_tensor, memo), self._mesh)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.global_tensor.__reduce_ex__(protocol)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.global_tensor if type(tensor) is XLAShardedTensor else tensor


for _name in ("sharding_spec", "sharding_type", "local_shards", "load_local_shards_"):
    setattr(DTensor, _name, vars(XLAShardedTensor)[_name])
# It stands for the whole already.
DTensor.global_tensor = property(lambda tensor: tensor)  # type: ignore[attr-defined]
