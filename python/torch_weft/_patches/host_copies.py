"""What reads a tensor's memory is given a copy on the host. Its address must never be read."""

from types import ModuleType
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from .. import _C
from ._table import Original, Undo, edits, wraps

_MAX_PRINTED_FROM_HOST = 2**24


@wraps("torch._tensor_str", "_tensor_str", since="2.11")
def print_from_host(to_text: Original, tensor: torch.Tensor, indent: int, /) -> Any:
    """Choosing a format reads a tensor about ten times, each after some more operators."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if is_plain and tensor.device.type == "weft" and 0 < tensor.numel() <= _MAX_PRINTED_FROM_HOST:
        tensor = tensor.cpu()
    return to_text(tensor, indent)


@wraps("torch.storage", "UntypedStorage._byteswap", since="2.11")
def swap_on_host(swap: Original, self: torch.UntypedStorage, /, *args: object) -> None:
    """byteswap() would write through the storage's address, and crash."""
    if self.device.type != "weft":
        swap(self, *args)
        return
    copy = self.cpu()
    swap(copy, *args)
    self.copy_(copy)


@edits("torch._C", since="2.11")
def guard_dlpack(module: ModuleType) -> Undo:
    """DLPack would hand out an address that must never be dereferenced."""
    _C.guard_dlpack(module, True)
    return lambda: _C.guard_dlpack(module, False)


@wraps("torch._tensor", "Tensor.__dlpack_device__", since="2.11")
def export_to_host(describe: Original, self: torch.Tensor) -> object:
    """A consumer that asks for the device first would fail, and never ask for a copy."""
    return (DLDeviceType.kDLCPU, 0) if self.device.type == "weft" else describe(self)
