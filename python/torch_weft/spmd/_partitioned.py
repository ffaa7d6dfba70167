"""Sharding within one process, by the target's compiler.

There, any tensor's value may lie on several devices, and operators need no rules. All that is left
for this file is to show such a tensor as a ``DTensor``.
"""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_leaves

from .. import _C
from ._converted import staying_a_leaf, take_over
from ._mesh import Axes, LocalMesh, placements_of, splits_of

aten = torch.ops.aten
_data: Any = torch.Tensor.data

#: What these write does not come from the old value, and so would not be sharded like that.
_OVERWRITES = {aten.copy_, aten.fill_, aten.zero_, aten.normal_, aten.uniform_, aten.bernoulli_}
#: These give another name for the same elements.
_RENAMES = {aten.detach, aten.alias}


def axes_of(placements: Sequence[Placement], mesh: DeviceMesh, rank: int) -> Axes:
    if len(placements) != mesh.ndim or any(p.is_partial() for p in placements):
        raise ValueError(
            f"give a Shard or a Replicate for each of {mesh.ndim} axes, not {list(placements)}"
        )
    axes: list[list[int]] = [[] for _ in range(rank)]
    for axis, placement in reversed(list(enumerate(placements))):
        if isinstance(placement, Shard | _StridedShard):
            later, skipped = axes[placement.dim], getattr(placement, "split_factor", 1)
            position = 0
            while skipped > 1 and position < len(later):
                skipped //= mesh.size(later[position])
                position += 1
            later.insert(position, axis)
    return axes


def constrained(tensor: torch.Tensor, mesh: LocalMesh, axes: Axes) -> torch.Tensor:
    if tensor.numel() == 0:
        return tensor.clone()
    return _C.shard(tensor, (mesh.sizes, mesh.devices, splits_of(axes, mesh.sizes)))


def _whole(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, Partitioned):
        return value._whole
    return [_whole(each) for each in value] if isinstance(value, list | tuple) else value


def _first_in(values: Sequence[Any]) -> "Partitioned | None":
    for value in values:
        found = _first_in(value) if isinstance(value, list | tuple) else value
        if isinstance(found, Partitioned):
            return found
    return None


def _shown(value: Any, mesh: LocalMesh) -> Any:  # noqa: ANN401
    if isinstance(value, torch.Tensor):
        is_dense = value.device.type == "weft" and value.layout == torch.strided
        return Partitioned(value, mesh) if is_dense else value
    if isinstance(value, list | tuple):
        return type(value)(_shown(each, mesh) for each in value)
    return value


@functools.cache
def _role_of(op: torch._ops.OpOverload) -> str:
    schema = op._schema
    if torch.Tag.inplace_view in op.tags or any(argument.is_out for argument in schema.arguments):
        return "resizes"
    first = schema.returns[0].alias_info if schema.returns else None
    return "writes" if first is not None and first.is_write else "makes"


class _Apparent(DTensor):
    """Or ``swap_tensors``, as in ``Module.to``, would ask for the shards and try to assign them."""

    __slotnames__ = ()


class Partitioned(torch.Tensor):
    """Holds the whole tensor, and asks the compiler how that is placed.

    ``isinstance`` counts it as a ``DTensor``. It lacks that one's slots, so that a parameter can
    take this class.
    """

    _whole: torch.Tensor
    _mesh: LocalMesh
    #: Set if the program has said how it is to be split.
    _axes: Axes | None

    def __new__(cls, whole: torch.Tensor, mesh: LocalMesh, axes: Axes | None = None) -> Any:  # noqa: ANN401
        # It has the real storage too, for what takes that without a dispatch, as `.data =` does.
        self = torch.Tensor._make_subclass(cls, whole)
        self._whole, self._mesh, self._axes = whole, mesh, axes
        return self

    def __init__(self, *_: object) -> None:
        pass

    @property
    def __class__(self) -> type:
        return _Apparent

    @__class__.setter
    def __class__(self, kind: type) -> None:
        if kind is not _Apparent:
            raise TypeError(f"a sharded tensor cannot become a {kind.__name__}")

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    @_disable_dynamo
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: torch._ops.OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        first: Any = _first_in(args if not kwargs else [*args, *kwargs.values()])
        result = op(*map(_whole, args), **{name: _whole(each) for name, each in kwargs.items()})
        role = _role_of(op)
        if role == "writes":
            if op.overloadpacket in _OVERWRITES and first is args[0] and first._axes is not None:
                result.copy_(constrained(result, first._mesh, first._axes))
            return args[0]
        if role == "resizes":
            written = [kwargs[a.name] for a in op._schema.arguments if a.is_out] or [args[0]]
            for tensor in tree_leaves(written):
                if isinstance(tensor, Partitioned):
                    tensor._follow_whole()
            return written[0] if len(written) == 1 else tuple(written)
        shown = _shown(result, first._mesh)
        if op.overloadpacket in _RENAMES and isinstance(shown, Partitioned):
            shown._axes = first._axes
        return shown

    def _follow_whole(self) -> None:
        whole, self._axes = self._whole, None
        with torch._C._DisableTorchDispatch():
            self.set_(whole.untyped_storage(), whole.storage_offset(), whole.shape, whole.stride())

    @property
    def data(self) -> Any:  # noqa: ANN401
        return _data.__get__(self)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        whole = _whole(value).detach()
        is_alike = whole.shape == self.shape and whole.nbytes == whole.untyped_storage().nbytes()
        _data.__set__(self, whole)
        self._whole, self._axes = whole, self._axes if is_alike else None
        if self._axes is not None and whole.device.type == "weft":
            whole.data.copy_(constrained(whole, self._mesh, self._axes))

    @property
    def device_mesh(self) -> DeviceMesh:
        return self._mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        """What the compiler has chosen. Asking starts the pending work, and may compile."""
        axes: list[list[int]] = [[] for _ in self.shape]
        sizes, _, splits = _C.sharding_of(self._whole) or (self._mesh.sizes, (), ())
        for dim, axis, _, size in splits:
            if list(sizes) != self._mesh.sizes or size != sizes[axis]:
                raise RuntimeError(
                    f"the compiler has split dimension {dim} in {size} along a part of the mesh "
                    "that placements cannot name; use mark_sharding to choose another way"
                )
            axes[dim].append(axis)
        return tuple(placements_of(axes, self._mesh))

    @property
    def _spec(self) -> DTensorSpec:
        meta = TensorMeta(self.shape, self.stride(), self.dtype)
        return DTensorSpec(self._mesh, self.placements, meta)

    @property
    def _local_tensor(self) -> torch.Tensor:
        return self.detach().to_local()  # type: ignore[attr-defined, no-any-return]

    def to_local(self, **_: object) -> torch.Tensor:
        """Returns a view of the part that the mesh's first device has."""
        part = self.full_tensor()
        for dim, own in enumerate(axes_of(self.placements, self._mesh, self.dim())):
            for axis in own:
                part = part.chunk(self._mesh.size(axis), dim)[0]
        return part

    def full_tensor(self, **_: object) -> torch.Tensor:
        """Returns it as a plain tensor. The shards are gathered only if the host reads that."""
        return _Unwrap.apply(self)  # type: ignore[no-any-return]

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        **_: object,
    ) -> torch.Tensor:
        mesh = device_mesh or self._mesh
        if not isinstance(mesh, LocalMesh) or placements is None:
            raise ValueError("give placements, and no mesh but that of a weft.spmd.Mesh")
        return sharded(self, mesh, axes_of(placements, mesh, self.dim()))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"DTensor({self._whole}, device_mesh={self._mesh}, placements={self.placements})"

    def __format__(self, spec: str) -> str:
        return format(self._whole, spec)

    def tolist(self) -> Any:  # noqa: ANN401
        return self._whole.tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        made = Partitioned(copy.deepcopy(self._whole, memo), self._mesh, self._axes)
        made.requires_grad_(self.requires_grad).grad = copy.deepcopy(self.grad, memo)
        return nn.Parameter(made, self.requires_grad) if isinstance(self, nn.Parameter) else made

    # A checkpoint has the whole as a plain tensor, and so serves any mesh or none.

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self._whole.detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)

    def __create_write_items__(self, name: str, _: object) -> list[object]:
        from torch.distributed.checkpoint.planner_helpers import _create_write_item_for_tensor

        return [_create_write_item_for_tensor(name, self._whole)]

    def __create_chunk_list__(self) -> list[object]:
        from torch.distributed.checkpoint.planner_helpers import _create_chunk_from_tensor

        return [_create_chunk_from_tensor(self._whole)]

    def __get_tensor_shard__(self, index: object) -> torch.Tensor:
        return self.detach() if torch.is_grad_enabled() and self._axes is not None else self


def _within_reach(tensor: torch.Tensor, mesh: LocalMesh) -> Any:  # noqa: ANN401
    """A compiler moves shards only among the devices of one mesh."""
    if isinstance(tensor, Partitioned) and tensor._mesh.devices != mesh.devices:
        return tensor._whole.cpu().to(tensor.device)
    return _whole(tensor)


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Partitioned) -> torch.Tensor:  # noqa: ANN401
        context.mesh = tensor._mesh
        return tensor._whole.detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:  # noqa: ANN401
        return _shown(_whole(gradient), context.mesh)


class _Shard(torch.autograd.Function):
    """The gradient is split like the tensor."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, mesh: LocalMesh, axes: Axes) -> Any:  # noqa: ANN401
        context.how, context.is_plain = (mesh, axes), not isinstance(tensor, Partitioned)
        return Partitioned(constrained(_within_reach(tensor, mesh), mesh, axes), mesh, axes)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:  # noqa: ANN401
        split = _Shard.apply(gradient, *context.how)
        return split.full_tensor() if context.is_plain else split, None, None


def sharded(tensor: torch.Tensor, mesh: LocalMesh, axes: Axes) -> Partitioned:
    """A copy."""
    return _Shard.apply(tensor.to("weft"), mesh, axes)  # type: ignore[no-any-return]


@torch.no_grad()
def shard_in_place(parameter: torch.Tensor, mesh: LocalMesh, axes: Axes) -> None:
    """What shares its memory follows, as a plain tensor."""
    whole = _whole(parameter).detach()
    whole.data.copy_(constrained(_within_reach(parameter, mesh).detach(), mesh, axes))
    if isinstance(parameter, Partitioned):
        parameter._mesh, parameter._axes = mesh, axes
    else:
        shown = Partitioned(whole, mesh, axes).requires_grad_(parameter.requires_grad)
        with staying_a_leaf(parameter, lambda gradient: sharded(gradient, mesh, axes)):
            take_over(parameter, shown, Partitioned)
    if parameter.grad is not None:
        parameter.grad = sharded(parameter.grad, mesh, axes)
