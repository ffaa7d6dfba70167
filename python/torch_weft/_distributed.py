"""Makes "weft" a backend of ``torch.distributed``, and the default one."""

import datetime
import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType

import torch.distributed as dist

from . import _C, _device_module
from ._futures import future_of
from ._import_hooks import when_imported

#: By the stage of DTensor's dispatch. Each is given PyTorch's own method, and then its arguments.
dtensor_hooks: dict[str, Callable[..., object]] = {}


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


def _defaulting_to_weft(make_group: Callable[..., object]) -> Callable[..., object]:
    """PyTorch's default would serve no host tensors, and would look for one of Gloo's type."""
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def made(*args: object, **kwargs: object) -> object:
        call = signature.bind(*args, **kwargs)
        if call.arguments["backend"] == dist.Backend.UNDEFINED:
            call.arguments["backend"] = dist.Backend("weft")
        return make_group(*call.args, **call.kwargs)

    return made


def _hooked(stage: str, method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def hooked(dispatcher: object, *args: object, **kwargs: object) -> object:
        if stage not in dtensor_hooks:
            return method(dispatcher, *args, **kwargs)
        return dtensor_hooks[stage](functools.partial(method, dispatcher), *args, **kwargs)

    return hooked


def _make_room_for_hooks(dispatch: ModuleType) -> None:
    """DTensor's C++ looks these methods up once, which may be long before they are wanted."""
    for name, method in list(vars(dispatch.OpDispatcher).items()):
        if name.startswith("_propagate_op_sharding") and name.endswith("slow_path"):
            setattr(dispatch.OpDispatcher, name, _hooked("propagate", method))
        elif name == "_dispatch_fast_path_python_tail":
            setattr(dispatch.OpDispatcher, name, _hooked("finish", method))


def register() -> None:
    if not dist.is_available() or not dist.is_gloo_available():
        return
    dist.Backend.register_backend("weft", make_backend, devices=["weft", "cpu"])
    _C.Receipt.get_future = future_of  # type: ignore[assignment, method-assign]
    when_imported("torch.distributed.tensor._dispatch".__eq__, _make_room_for_hooks)
    c10d = dist.distributed_c10d
    c10d._new_process_group_helper = _defaulting_to_weft(c10d._new_process_group_helper)
    # Among GPUs, the rank's own is the default already.
    if os.environ.get("LOCAL_RANK", "").isdecimal() and not _C.targets_gpu():
        _device_module.set_device(int(os.environ["LOCAL_RANK"]))
