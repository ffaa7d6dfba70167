"""Where ``torch.distributed`` knows only its own backends."""

import datetime
import inspect
from typing import Any

import torch
import torch.distributed as dist

from .. import _C, _device_module
from ._table import Original, wraps

_C10D = "torch.distributed.distributed_c10d"
_HOST, _DEVICE = "cpu", "weft"


def _own_backend(group: Any) -> Any:
    """Weft's, under whichever name, or None."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        return None
    backends = map(group._get_backend, group._device_types)
    return next((each for each in backends if isinstance(each, _C.DeviceBackend)), None)


def _serve_both(group: Any, kind: "dist.ProcessGroup.BackendType") -> None:
    if (backend := _own_backend(group)) is None:
        return
    for device in {torch.device(_HOST), torch.device(_DEVICE)} - set(group._device_types):
        group._register_backend(device, kind, backend)


@wraps(_C10D, "_new_process_group_helper", since="2.11")
def default_to_weft(make_group: Original, *args: Any, **kwargs: Any) -> Any:
    """The default back end serves no host tensors, and looks for one of Gloo's type.

    Nor does "weft:weft" serve them.
    """
    call = inspect.signature(make_group).bind(*args, **kwargs)
    if call.arguments["backend"] == dist.Backend.UNDEFINED and dist.is_gloo_available():
        call.arguments["backend"] = dist.Backend("weft")
    group, store = make_group(*call.args, **call.kwargs)
    if "weft:" in call.arguments["backend"]:
        _serve_both(group, dist.ProcessGroup.BackendType.CUSTOM)
    return group, store


@wraps(_C10D, "_create_shrunk_process_group", since="2.11")
def shrink_for_both_devices(create: Original, /, *args: Any, **kwargs: Any) -> Any:
    """The group that `shrink_group` returns serves the host or weft, but not both."""
    group = create(*args, **kwargs)
    _serve_both(group, dist.ProcessGroup.BackendType.GLOO)
    return group


@wraps(_C10D, "init_process_group", since="2.11")
@wraps(_C10D, "new_group", since="2.11")
def bind_to_any_rank(make_group: Original, /, *args: Any, **kwargs: Any) -> Any:
    """A `device_id` must be below the count of devices, which on the CPU is 1 for every rank."""
    device = kwargs.get("device_id")
    is_ours = isinstance(device, int) or getattr(device, "type", None) == _DEVICE
    if is_ours and not _C.has_several_devices():
        _device_module.set_device(device)
        kwargs["device_id"] = torch.device(_DEVICE, 0)
    return make_group(*args, **kwargs)


@wraps(_C10D, "monitored_barrier", since="2.11", until="2.14.1")
def monitor_barrier(
    barrier: Original, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> Any:
    """`monitored_barrier` refuses the default back end, which was Gloo before the import."""
    if (backend := _own_backend(group)) is None:
        return barrier(group, timeout, wait_all_ranks)
    if isinstance(timeout, float):
        timeout = datetime.timedelta(seconds=timeout)
    members: Any = dist.group.WORLD if group is None else group
    return members.monitored_barrier(
        backend.options._timeout if timeout is None else timeout, wait_all_ranks=wait_all_ranks
    )


@wraps(_C10D, "_set_pg_timeout", since="2.11")
def change_timeout(set_timeout: Original, timeout: datetime.timedelta, group: Any = None) -> None:
    """`_set_pg_timeout`, which trainers call after their first step, leaves weft's as it was."""
    if _own_backend(group) is None:
        set_timeout(timeout, group)
    else:
        members: Any = dist.group.WORLD if group is None else group
        members.set_timeout(timeout)
