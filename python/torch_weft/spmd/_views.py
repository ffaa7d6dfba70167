"""A view across shards, such as ``t[0]``, is one of a copy. Writes to it must still reach ``t``."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from torch.distributed.tensor import DTensor, Placement, Replicate

import torch

from ._gathering import report
from ._operands import Call, moved, overwrite, replicated


class _Origin(NamedTuple):
    base: DTensor
    placements: Sequence[Placement]


_origins: weakref.WeakKeyDictionary[torch.UntypedStorage, _Origin] = weakref.WeakKeyDictionary()


def _copy_of(base: DTensor, placements: Sequence[Placement]) -> DTensor:
    copy = moved(base, base.device_mesh, placements)
    # A plain tensor, with a storage of its own.
    local = copy._local_tensor.clone(memory_format=torch.contiguous_format)
    _origins[local.untyped_storage()] = _Origin(base, placements)
    return DTensor.from_local(
        local, base.device_mesh, placements, shape=copy.shape, stride=copy.stride()
    )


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


@torch.no_grad()
def write_through(target: torch.Tensor) -> None:
    if not _origins or not isinstance(target, DTensor):
        return
    written = target._local_tensor
    if (origin := _origins.get(written.untyped_storage())) is None:
        return
    # The rest of the base may have changed since the copy.
    base = origin.base
    current = moved(base, base.device_mesh, origin.placements)
    local = current._local_tensor.clone(memory_format=torch.contiguous_format)
    region = local.view(written.dtype)
    region.as_strided(written.shape, written.stride(), written.storage_offset()).copy_(written)
    current._local_tensor.copy_(local)
    overwrite(base, current)
    write_through(base)
