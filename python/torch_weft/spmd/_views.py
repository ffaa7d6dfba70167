"""A view across shards, such as ``t[0]``, is one of a copy. It must still behave as a view.

A write to it goes on to ``t`` at once. A write to ``t`` leaves the copy stale, and it is gathered
again when it is next used. Gathering at the write would need all ranks to agree on which copies
are still alive, and they collect their garbage at different times.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch.distributed.tensor import DTensor, Placement, Replicate

import torch

from ._gathering import report
from ._operands import Call, moved, overwrite, replicated


class _Origin(NamedTuple):
    base: DTensor
    placements: Sequence[Placement]


#: By the storage of the copy's local tensor.
_origins: weakref.WeakKeyDictionary[torch.UntypedStorage, _Origin] = weakref.WeakKeyDictionary()
_stale: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_slot = vars(DTensor)["_local_tensor"]


def _storage_of(tensor: DTensor) -> torch.UntypedStorage | None:
    """Without bringing it up to date. A subclass's own storage would hold nothing."""
    local = _slot.__get__(tensor)
    if (pending := getattr(local, "elem", None)) is not None:
        local = pending
    return local.untyped_storage() if local.layout == torch.strided else None


@torch.no_grad()
def _gathered(origin: _Origin) -> torch.Tensor:
    """A plain tensor, with a storage of its own."""
    current = moved(origin.base, origin.base.device_mesh, origin.placements)
    return current._local_tensor.clone(memory_format=torch.contiguous_format)


def _fresh_local_tensor(tensor: DTensor) -> torch.Tensor:
    """Stands in for DTensor's slot while any copy is stale. Every use goes through that."""
    if (storage := _storage_of(tensor)) is not None and storage in _stale:
        current = _gathered(_origins[storage])
        current.new_empty(0).set_(storage, 0, current.shape, current.stride()).copy_(current)
        _stale.remove(storage)
    if not _stale:
        DTensor._local_tensor = _slot
    local: torch.Tensor = _slot.__get__(tensor)
    return local


def _outdate_copies_of(
    storage: torch.UntypedStorage | None, but: torch.UntypedStorage | None = None
) -> None:
    for copy, origin in list(_origins.items()):
        if copy is not but and _storage_of(origin.base) is storage:
            if not _stale:
                DTensor._local_tensor = property(_fresh_local_tensor, _slot.__set__)  # type: ignore[assignment]
            _stale.add(copy)
            _outdate_copies_of(copy)


def _like(base: DTensor, local: torch.Tensor, placements: Sequence[Placement]) -> DTensor:
    return DTensor.from_local(
        local, base.device_mesh, placements, shape=base.shape, stride=base.stride()
    )


def _copy_of(base: DTensor, placements: Sequence[Placement]) -> DTensor:
    # The base itself has a history, which may come to hold the copy, and would then never be freed.
    origin = _Origin(_like(base, base._local_tensor.detach(), base.placements), placements)
    local = _gathered(origin)
    _origins[local.untyped_storage()] = origin
    return _like(base, local, placements)


def view_of_copy(call: Call, placements: Sequence[Placement]) -> object:
    return call.op(_copy_of(call.args[0], placements), *call.args[1:], **call.kwargs)


def strided_view(call: Call) -> object:
    """Strides refer to the whole tensor's memory, which is known only if that is contiguous."""
    base, sizes, strides = call.args[:3]
    if not base.is_contiguous() or (base.shape, base.stride()) == (tuple(sizes), tuple(strides)):
        return NotImplemented
    copy = _copy_of(base, [Replicate()] * base.device_mesh.ndim)
    report(call)
    return replicated(call.run_on(lambda _: copy._local_tensor), base.device_mesh)


def _write_through(target: DTensor, source: torch.UntypedStorage | None = None) -> None:
    """`source` is the copy that the write came from, if any."""
    storage = _storage_of(target)
    _outdate_copies_of(storage, but=source)
    if storage is None or (origin := _origins.get(storage)) is None:
        return
    # Only the elements that were written: another view may have been written in the same call.
    written, local = _slot.__get__(target), _gathered(origin)
    region = local.view(written.dtype)
    region.as_strided(written.shape, written.stride(), written.storage_offset()).copy_(written)
    overwrite(origin.base, _like(origin.base, local, origin.placements))
    _write_through(origin.base, storage)


@torch.no_grad()
def write_through(targets: Iterable[torch.Tensor]) -> None:
    for target in targets if _origins else ():
        if isinstance(target, DTensor):
            _write_through(target)
