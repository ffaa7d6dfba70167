"""Makes "weft" a backend of ``torch.distributed``."""

import datetime
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import _C, _device_module


class _Future(torch.futures.Future[Any]):
    """A collective's value is there at once, so callbacks record their work in program order,
    without blocking. What says that the collective is over asks the collective itself."""

    def __init__(self, recorded: "torch._C.Future[Any]", work: "_C.CollectiveWork") -> None:
        super().__init__()
        self._recorded, self._work = recorded, work
        try:
            self.set_result(recorded.value())
        except RuntimeError as error:
            self.set_exception(error)

    def done(self) -> bool:
        return self._work.is_completed()

    def wait(self) -> Any:  # noqa: ANN401
        self._work._wait_for_end()
        return super().value()

    def value(self) -> Any:  # noqa: ANN401
        self._work.wait()
        return super().value()

    def then(self, callback: Callable[[Any], Any]) -> "_Future":
        return _Future(self._recorded.then(callback), self._work)

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._recorded.add_done_callback(callback)


def _future_of(work: "_C.CollectiveWork") -> torch.futures.Future[Any]:
    return _Future(dist.Work.get_future(work), work)


def _library_backend() -> Any:  # noqa: ANN401
    """The class of PyTorch's own backend for the device's memory, unless that is Gloo or absent."""
    name = dist.Backend.default_device_backend_map.get(_C.library_device_type(), "gloo")
    if name == "gloo" or _C.device_count() == 0:
        return None
    return getattr(dist, f"ProcessGroup{name.upper()}", None)


def connect(
    store: "dist.Store", rank: int, size: int, timeout: datetime.timedelta
) -> tuple[object, object, object, list[str]]:
    """Makes what a backend moves bytes with: see ``Transports`` in its C++."""
    kind = _library_backend()
    if kind is None:
        store.set("gloo only", "yes")
    for_device, for_host = (
        dist.ProcessGroupGloo(dist.PrefixStore(prefix, store), rank, size, timeout)
        for prefix in ("device/", "host/")
    )
    # Gloo has met every rank by now.
    if kind is None or store.check(["gloo only"]):
        return for_device, for_host, None, []
    options = kind.Options()
    options._timeout = timeout
    library = torch.get_device_module(_C.library_device_type())
    names = [str(library.get_device_properties(i).uuid) for i in range(_C.device_count())]
    return (
        for_device,
        for_host,
        kind(dist.PrefixStore("library/", store), rank, size, options),
        names,
    )


def make_backend(store: "dist.Store", rank: int, size: int, timeout: datetime.timedelta) -> object:
    return _C.make_backend(store, rank, size, timeout)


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
    _C.CollectiveWork.get_future = _future_of  # type: ignore[assignment, method-assign]
    # Among GPUs, the rank's own is the default already.
    if os.environ.get("LOCAL_RANK", "").isdecimal() and not _C.has_several_devices():
        _device_module.set_device(int(os.environ["LOCAL_RANK"]))
