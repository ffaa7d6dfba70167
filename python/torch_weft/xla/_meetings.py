"""Where ranks wait for one another, and exchange objects on the host."""

import collections
import pickle
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch.distributed as dist

from .._distributed import ensure_group
from ._nested import on_host

_counts: collections.Counter[tuple[int, ...]] = collections.Counter()


def _from_all(value: object) -> list[Any]:
    ensure_group()
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _from_some(value: object, ranks: Sequence[int]) -> list[Any]:
    """Through the store, since making a group would need the other ranks too."""
    ensure_group()
    me, members = dist.get_rank(), tuple(sorted(set(ranks)))
    if me not in members or members[0] < 0 or members[-1] >= dist.get_world_size():
        raise ValueError(
            f"expected ranks below {dist.get_world_size()} with this one, {me}, but got {ranks}"
        )
    store = dist.PrefixStore(f"weft/meeting/{members}", dist.distributed_c10d._get_default_store())
    number = _counts[members] = _counts[members] + 1
    store.set(f"{number}/{me}", pickle.dumps(value))  # type: ignore[arg-type]
    values = [pickle.loads(store.get(f"{number}/{rank}")) for rank in ranks]
    # Rank 0 may serve the store, so nobody leaves before all have read.
    store.set(f"{number}/{me}/read", "")
    if me == members[0]:
        store.wait([f"{number}/{rank}/read" for rank in members])
        for key in (f"{number}/{rank}{end}" for rank in members for end in ("", "/read")):
            store.delete_key(key)
    return values


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for ``replicas``, or all ranks, to reach ``tag``, and returns their ``payload``."""
    arrivals = _from_some((tag, payload), replicas) if replicas else _from_all((tag, payload))
    tags, payloads = zip(*arrivals, strict=True)
    if len(set(tags)) > 1:
        raise RuntimeError(f"the ranks are at different rendezvous: {tags}")
    return list(payloads)


def mesh_reduce(tag: str, data: object, reduce_fn: Callable[[list[Any]], object]) -> object:
    """Returns ``reduce_fn`` of the list of every rank's ``data``, on the host."""
    return reduce_fn(_from_all(on_host(data)))


def do_on_ordinals(
    target: Callable[..., object], data: Sequence[object] = (), ordinals: Collection[int] = (0,)
) -> object:
    """Calls ``target`` with host copies of ``data`` on the ranks ``ordinals``, while all wait."""
    ensure_group()
    copies = on_host(data)
    result = target(*copies) if dist.get_rank() in ordinals else None
    rendezvous("do_on_ordinals")
    return result


class MpSerialExecutor:
    """Has the ranks take turns, as for a download."""

    def run(self, fn: Callable[[], object]) -> object:
        """Returns ``fn()``, which the ranks call one after another. All have to call this."""
        ensure_group()
        turns = [do_on_ordinals(fn, (), (rank,)) for rank in range(dist.get_world_size())]
        return turns[dist.get_rank()]
