"""A check that the other ranks are about to join a collective, where they may not know of it."""

from collections import Counter

from torch.distributed.device_mesh import DeviceMesh

import torch.distributed as dist

_meetings: Counter[str] = Counter()


def await_peers(mesh: DeviceMesh) -> None:
    """Through the store: a collective of one rank alone would pair with the others' next one."""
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
