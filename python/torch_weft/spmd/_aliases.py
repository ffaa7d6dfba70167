"""Makes the tensors that share a parameter's memory follow when it is moved or sharded.

One with the parameter's own layout, such as an entry of ``state_dict()``, gets the same shards. For
any other, the old memory stays as a copy that ``_views`` keeps in step. Nothing here that depends
on which aliases are alive needs a peer, since the ranks collect their garbage at different times.
"""

import gc
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch.distributed.tensor import DTensor, Replicate
from torch.jit._script import RecursiveScriptModule

from ._converted import convert, convert_leaf, take_shards
from ._operands import moved, replicated
from ._regions import Region
from ._views import keep_in_step, stored_local

_UNTRACKED = (CreationMeta.NO_GRAD_MODE, CreationMeta.INFERENCE_MODE)


def _is_plain(tensor: torch.Tensor) -> bool:
    return (
        not torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch.nn.parameter.is_lazy(tensor)
        and not (tensor.is_nested or tensor.is_quantized)
    )


def _address(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_id(tensor))  # type: ignore[attr-defined]


class _Whole(torch.autograd.Function):
    """The memory that a tensor had before it was sharded, with a gradient that reaches it."""

    @staticmethod
    def forward(ctx: Any, tensor: Any, region: Region, storage: torch.UntypedStorage) -> Any:  # noqa: ANN401
        ctx.sharding = (tensor.device_mesh, tensor.placements)
        return region.of(storage)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:  # noqa: ANN401
        return moved(grad, *ctx.sharding), None, None


class Aliases:
    """The process's tensors by their storage. Only the collector knows them all."""

    def __init__(self) -> None:
        self._tensors: dict[int, list[Any]] = defaultdict(list)
        self._scripts: list[Any] = []
        self._locals: set[int] = set()
        with torch._C.DisableTorchFunction():
            for held in gc.get_objects():
                if issubclass(type(held), torch.Tensor):
                    self._add(held)
                elif issubclass(type(held), RecursiveScriptModule):
                    self._scripts.append(held)

    def _add(self, tensor: torch.Tensor) -> None:
        local = stored_local(tensor) if isinstance(tensor, DTensor) else tensor
        if local is None or not _is_plain(local):
            return
        self._tensors[_address(local)].append(tensor)
        if local is not tensor:
            self._locals.add(id(local))

    def move_to_weft(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if not (tensor.is_cpu and _is_plain(tensor)):
                continue
            sharers = self._tensors.pop(_address(tensor), [tensor])
            host = tensor.untyped_storage()
            storage = (
                Region(torch.uint8, 0, (host.nbytes(),), (1,)).of(host).to("weft").untyped_storage()
            )
            for sharer in sharers:
                if isinstance(sharer, DTensor) or id(sharer) in self._locals:
                    continue
                if sharer is not tensor and not isinstance(sharer, torch.nn.Parameter):
                    # It may be what keeps the memory of a NumPy array or a DLPack capsule.
                    weakref.finalize(storage if sharer._use_count() > 1 else sharer, id, host)
                sharer.data = Region.like(sharer).alias(storage, sharer)
                self._add(sharer)

    @torch.enable_grad()
    def become(self, tensor: torch.Tensor, shards: DTensor, whole: torch.Tensor) -> None:
        """Gives a plain leaf these shards of `whole`."""
        mesh, region, storage = shards.device_mesh, Region.like(tensor), tensor.untyped_storage()
        sharers = {id(t): t for t in (tensor, *self._tensors[_address(tensor)])}.values()
        overlapping = [t for t in sharers if region.overlaps(self._region_in(storage, t))]
        plain = [t for t in overlapping if not (isinstance(t, DTensor) or id(t) in self._locals)]
        plain = plain if any(t is tensor for t in plain) else [tensor, *plain]
        scripted = self._scripted(plain)
        regions = {id(t): Region.like(t) for t in plain}
        views: dict[int, tuple[Any, Any]] = {
            id(t): (t, t._base) for t in plain if _is_tracked_view(t)
        }
        untracked = {id(t) for t in plain if t._base is not None and t._base.requires_grad}
        needs_copy = len(plain) < len(overlapping)
        for alias in (t for t in plain if id(t) not in views):
            is_leaf = alias._base is not None or alias.is_leaf
            is_twin = is_leaf and regions[id(alias)] == region and not _is_lazily_signed(alias)
            needs_copy |= not is_twin
            if is_twin:
                value: Any = shards.data
            else:
                local = regions[id(alias)].alias(storage, alias) if is_leaf else alias[...]
                value = replicated(local, mesh)
            (convert_leaf if is_leaf and id(alias) not in untracked else convert)(alias, value)
            self._add(alias)
        for view, base in views.values():
            # Taken again, so that its gradient reaches the base as that is now.
            if id(base) in regions:
                local = view._view_func_unsafe(_Whole.apply(base, regions[id(base)], storage))
            else:
                local = view._view_func_unsafe(base)
            convert(view, replicated(local, mesh))
        if needs_copy or views:
            region.of(storage).copy_(whole)
            keep_in_step(storage, region, shards, [Replicate()] * mesh.ndim)
        for module, name, held in scripted:
            module._c.setattr(name, held)

    def reshard(self, tensor: DTensor, shards: DTensor) -> None:
        local, spec = tensor._local_tensor, tensor._spec
        region, storage = Region.like(local), local.untyped_storage()
        for alias in (tensor, *self._tensors[_address(local)]):
            if (
                isinstance(alias, DTensor)
                and alias._spec == spec
                and self._region_in(storage, alias) == region
            ):
                take_shards(alias, shards)
                self._add(alias)
        keep_in_step(storage, region, shards, spec.placements)

    def _scripted(self, tensors: list[torch.Tensor]) -> list[tuple[Any, str, torch.Tensor]]:
        """TorchScript's modules hold a tensor's C++ object, which is about to be replaced."""
        ids = set(map(id, tensors))
        return [
            (module, name, held)
            for module in self._scripts
            for name, held in (*module._parameters.items(), *module._buffers.items())
            if id(held) in ids
        ]

    @staticmethod
    def _region_in(storage: torch.UntypedStorage, tensor: torch.Tensor) -> Region | None:
        local: Any = stored_local(tensor) if isinstance(tensor, DTensor) else tensor
        return Region.like(local) if local.untyped_storage() is storage else None


def _is_lazily_signed(tensor: torch.Tensor) -> bool:
    return tensor.is_conj() or tensor.is_neg()


def _is_tracked_view(tensor: torch.Tensor) -> bool:
    base = tensor._base
    return base is not None and base.requires_grad and _get_creation_meta(tensor) not in _UNTRACKED
