"""A view across shards, such as ``t[0]``, is one of a copy. It must still behave as a view.

A write to it goes on to ``t`` at once. A write to ``t`` leaves the copy stale, and it is gathered
again when it is next used. Gathering at the write would need all ranks to agree on which copies
are still alive, and they collect their garbage at different times.
"""

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate

from ._gathering import report
from ._operands import Call, moved, overwrite, replicated
from ._regions import Region


class _Origin(NamedTuple):
    """A region of a copy, which holds `base` with other placements."""

    base: DTensor
    placements: Sequence[Placement]
    region: Region


#: By the storage of the copy's local tensor.
_origins: weakref.WeakKeyDictionary[torch.UntypedStorage, list[_Origin]] = (
    weakref.WeakKeyDictionary()
)
_stale: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
#: Stale from a write to this rank's shard, which the other ranks may not have made.
_stale_here: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_meetings: Counter[str] = Counter()
_slot = vars(DTensor)["_local_tensor"]


def _unwrapped(local: torch.Tensor) -> torch.Tensor:
    """A subclass's own storage would hold nothing."""
    return getattr(local, "elem", local)


def stored_local(tensor: DTensor) -> torch.Tensor | None:
    """Without bringing it up to date. None while the tensor is being made."""
    is_genuine = issubclass(type(tensor), DTensor)
    try:
        local = _slot.__get__(tensor) if is_genuine else vars(tensor)["_local_tensor"]
    except (AttributeError, KeyError):
        return None
    return _unwrapped(local)


def _storage_of(local: torch.Tensor | None) -> torch.UntypedStorage | None:
    return local.untyped_storage() if local is not None and local.layout == torch.strided else None


def is_copy(tensor: DTensor) -> bool:
    return _storage_of(stored_local(tensor)) in _origins


@torch.no_grad()
def _gathered(base: DTensor, placements: Sequence[Placement]) -> torch.Tensor:
    """A plain tensor, with a storage of its own."""
    current = moved(base, base.device_mesh, placements)
    return current._local_tensor.clone(memory_format=torch.contiguous_format)


def _await_peers(mesh: DeviceMesh) -> None:
    """Checks that the others are about to join a collective, which they may not know of."""
    # Through the store: a collective of one rank alone would pair with the others' next one.
    ranks = mesh.mesh.flatten().tolist()
    store, name = dist.distributed_c10d._get_default_store(), f"weft/local_write/{ranks}"
    meeting, me = _meetings[name], dist.get_rank()
    store.set(f"{name}/{meeting}/{me}", "")
    try:
        store.wait([f"{name}/{meeting}/{rank}" for rank in ranks])
    except RuntimeError as error:
        store.delete_key(f"{name}/{meeting}/{me}")
        raise RuntimeError(
            "this rank wrote through to_local(), and the others did not come to pass that on "
            "between the tensor and its view across shards; write on every rank, or take the view "
            "after the write"
        ) from error
    store.delete_key(f"{name}/{meeting - 1}/{me}")
    _meetings[name] += 1


def refresh(local: torch.Tensor) -> torch.Tensor:
    if _stale and (storage := _storage_of(_unwrapped(local))) is not None and storage in _stale:
        if storage in _stale_here:
            _await_peers(_origins[storage][0].base.device_mesh)
            _stale_here.remove(storage)
        for origin in _origins[storage]:
            origin.region.of(storage).copy_(_gathered(origin.base, origin.placements))
        _stale.remove(storage)
    return local


def _fresh_local_tensor(tensor: DTensor) -> torch.Tensor:
    """Stands in for DTensor's slot while any copy is stale. Every use goes through that."""
    local = refresh(_slot.__get__(tensor))
    if not _stale:
        DTensor._local_tensor = _slot
    return local


def _outdate_copies_of(
    storage: torch.UntypedStorage, but: torch.UntypedStorage | None, is_local: bool
) -> None:
    for copy, origins in list(_origins.items()):
        if copy is not but and any(_storage_of(stored_local(o.base)) is storage for o in origins):
            if not _stale:
                DTensor._local_tensor = property(_fresh_local_tensor, _slot.__set__)  # type: ignore[assignment]
            if not is_local:
                _stale_here.discard(copy)
            elif copy not in _stale:
                _stale_here.add(copy)
            _stale.add(copy)
            _outdate_copies_of(copy, None, is_local)


def _like(base: DTensor, local: torch.Tensor, placements: Sequence[Placement]) -> DTensor:
    return DTensor.from_local(
        local, base.device_mesh, placements, shape=base.shape, stride=base.stride()
    )


def keep_in_step(
    storage: torch.UntypedStorage, region: Region, base: DTensor, placements: Sequence[Placement]
) -> None:
    """The region holds `base` with these placements, and each is to see the other's writes."""
    # The base itself has a history, which may come to hold the copy, and would then never be freed.
    bare = _like(base, base._local_tensor.detach(), base.placements)
    _origins.setdefault(storage, []).append(_Origin(bare, placements, region))


def _copy_of(base: DTensor, placements: Sequence[Placement]) -> DTensor:
    local = _gathered(_like(base, base._local_tensor.detach(), base.placements), placements)
    keep_in_step(local.untyped_storage(), Region.like(local), base, placements)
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


def _write_through(
    written: torch.Tensor | None, source: torch.UntypedStorage | None, is_local: bool
) -> None:
    """`source` is the copy that the write came from, if any."""
    if written is None or (storage := _storage_of(written)) is None:
        return
    _outdate_copies_of(storage, source, is_local)
    part = Region.like(written)
    for base, placements, region in _origins.get(storage, ()):
        if is_local and source is None:
            _await_peers(base.device_mesh)
        # Only the elements that were written: another view may have been written in the same call.
        merged = written.new_empty(storage.nbytes(), dtype=torch.uint8).untyped_storage()
        region.of(merged).copy_(_gathered(base, placements))
        part.of(merged).copy_(part.of(storage))
        overwrite(base, _like(base, region.of(merged), placements))
        _write_through(stored_local(base), storage, is_local=False)


@torch.no_grad()
def write_through(targets: Iterable[torch.Tensor]) -> None:
    for target in targets if _origins else ():
        if isinstance(target, DTensor):
            _write_through(stored_local(target), None, is_local=False)


@torch.no_grad()
def write_local_through(local: torch.Tensor) -> None:
    if _origins:
        _write_through(local, None, is_local=True)
