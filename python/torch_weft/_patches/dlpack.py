"""DLPack."""

import torch

from ._table import Original, wraps


def _refuse_weft(tensor: torch.Tensor) -> None:
    if tensor.device.type == "weft":
        raise BufferError("a weft tensor cannot be shared through DLPack; call .cpu() first")


@wraps("torch._tensor", "Tensor.__dlpack__", since="2.11")
def guard_export(export: Original, self: torch.Tensor, *args: object, **kwargs: object) -> object:
    """DLPack would hand out an address that must never be dereferenced."""
    _refuse_weft(self)
    return export(self, *args, **kwargs)


@wraps("torch._tensor", "Tensor.__dlpack_device__", since="2.11")
def guard_device(describe: Original, self: torch.Tensor) -> object:
    """A consumer that asks for the device first would not be told what to do."""
    _refuse_weft(self)
    return describe(self)
