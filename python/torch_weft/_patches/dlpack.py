"""DLPack: a tensor's address must never be read, so only copies leave the device."""

from types import ModuleType

from torch.utils.dlpack import DLDeviceType

import torch

from .. import _C
from ._table import Original, Undo, edits, wraps


@edits("torch._C", since="2.11")
def guard_export(module: ModuleType) -> Undo:
    """DLPack would hand out an address that must never be dereferenced."""
    _C.guard_dlpack(module, True)
    return lambda: _C.guard_dlpack(module, False)


@wraps("torch._tensor", "Tensor.__dlpack_device__", since="2.11")
def export_to_host(describe: Original, self: torch.Tensor) -> object:
    """A consumer that asks for the device first would fail, and never ask for a copy."""
    return (DLDeviceType.kDLCPU, 0) if self.device.type == "weft" else describe(self)
