"""A view across shards, such as ``t[0]``, is one of a copy. Writes to it must still reach ``t``."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from torch.distributed.tensor import DTensor, Placement

import torch

from ._operands import Call, moved, overwrite


class _Origin(NamedTuple):
    base: DTensor
    placements: Sequence[Placement]


_origins: weakref.WeakKeyDictionary[torch.UntypedStorage, _Origin] = weakref.WeakKeyDictionary()


def view_of_copy(call: Call, placements: Sequence[Placement]) -> object:
    base = call.args[0]
    copy = moved(base, base.device_mesh, placements)
    # A plain tensor, with a storage of its own.
    local = copy._local_tensor.clone(memory_format=torch.contiguous_format)
    copy = DTensor.from_local(
        local, base.device_mesh, placements, shape=copy.shape, stride=copy.stride()
    )
    _origins[local.untyped_storage()] = _Origin(base, placements)
    return call.op(copy, *call.args[1:], **call.kwargs)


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
