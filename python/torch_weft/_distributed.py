"""Makes "weft" a backend of ``torch.distributed``."""

import datetime
import os

import torch.distributed as dist

from . import _C, _device_module
from ._futures import future_of


def make_backend(store: "dist.Store", rank: int, size: int, timeout: datetime.timedelta) -> object:
    for_device, for_host = (
        dist.ProcessGroupGloo(dist.PrefixStore(prefix, store), rank, size, timeout)
        for prefix in ("device/", "host/")
    )
    return _C.make_backend(for_device, for_host)


def ensure_group() -> None:
    """Joins the job that the environment describes, or else makes one of this process alone."""
    if dist.is_initialized():
        return
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ:
        dist.init_process_group("weft")
    else:
        dist.init_process_group("weft", store=dist.HashStore(), rank=0, world_size=1)


def register() -> None:
    if not dist.is_available() or not dist.is_gloo_available():
        return
    dist.Backend.register_backend("weft", make_backend, devices=["weft", "cpu"])
    _C.CollectiveWork.get_future = future_of  # type: ignore[assignment, method-assign]
    # Among GPUs, the rank's own is the default already.
    if os.environ.get("LOCAL_RANK", "").isdecimal() and not _C.has_several_devices():
        _device_module.set_device(int(os.environ["LOCAL_RANK"]))
