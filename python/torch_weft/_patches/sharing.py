"""Shared memory, which the device does not have, and the pickler of ``multiprocessing``."""

import functools
import multiprocessing.context
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any, NoReturn

import torch

from ._table import Original, Undo, edits, wraps

_Reduced = tuple[Callable[..., object], tuple[object, ...]]

#: For a process that is being spawned, the pickle only names the descriptor of a copy's shared
#: memory. So the copy has to stay until that process has started.
_copies_for_spawning: weakref.WeakKeyDictionary[object, list[object]] = weakref.WeakKeyDictionary()


@wraps("torch.storage", "UntypedStorage.share_memory_", since="2.11")
def refuse_sharing(
    share: Original, self: torch.UntypedStorage, *args: object, **kwargs: object
) -> Any:
    """share_memory_() would report success, and another process's writes would vanish."""
    if self.device.type == "weft":
        raise RuntimeError(
            "weft tensors cannot be in shared memory, so no other process would see a write. Share "
            "a CPU tensor instead. A queue or a pipe needs no sharing: it sends a copy."
        )
    return share(self, *args, **kwargs)


@wraps("torch.storage", "UntypedStorage.is_shared", since="2.13")
def deny_sharing(is_shared: Original, self: torch.UntypedStorage, /) -> Any:
    """is_shared() is true for every device but the CPU."""
    return self.device.type != "weft" and is_shared(self)


def _rebuild(copy: Any, device: torch.device, kind: type, requires_grad: bool) -> object:
    moved = copy.to(device=device)
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(moved, requires_grad)
    return moved.requires_grad_() if requires_grad else moved


def _raise(error: Exception) -> NoReturn:
    raise error


def _reduce(value: Any) -> _Reduced:
    requires_grad = getattr(value, "requires_grad", False)
    copy = (value.detach() if requires_grad else value).cpu()
    if (process := multiprocessing.context.get_spawning_popen()) is not None:
        _copies_for_spawning.setdefault(process, []).append(copy)
    return _rebuild, (copy, value.device, type(value), requires_grad)


def _by_value(usual: Callable[[Any], _Reduced], value: Any) -> _Reduced:
    if value.device.type != "weft":
        return usual(value)
    try:
        # PyTorch has its own refusal for a tensor in the middle of a graph.
        return _reduce(value) if getattr(value, "is_leaf", True) else usual(value)
    except Exception as error:
        # A queue's thread would drop the message, and leave the receiver waiting for ever.
        if threading.current_thread().name == "QueueFeederThread":
            return _raise, (error,)
        raise


@edits("torch.multiprocessing", since="2.11")
def send_by_value(_module: ModuleType) -> Undo:
    """Queues, pipes and pools fail to share a tensor, and a DataLoader's workers then hang."""
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    usual = {k: reducers[k] for k in (torch.Tensor, torch.nn.Parameter, torch.UntypedStorage)}
    for kind, reduce in usual.items():
        ForkingPickler.register(kind, functools.partial(_by_value, reduce))
    return lambda: reducers.update(usual)


@wraps("torch.utils.data._utils.pin_memory", "pin_memory", since="2.11")
def pin_only_host_batches(pin: Original, data: object, /, *args: object, **kwargs: object) -> Any:
    """A DataLoader with pin_memory=True fails on a batch that is on the device already."""
    is_on_device = isinstance(data, torch.Tensor) and data.device.type == "weft"
    return data if is_on_device else pin(data, *args, **kwargs)
