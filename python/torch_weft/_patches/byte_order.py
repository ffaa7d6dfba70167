"""Swapping a storage's bytes."""

import torch

from ._table import Original, wraps


@wraps("torch.storage", "UntypedStorage._byteswap", since="2.11")
def swap_on_host(swap: Original, self: torch.UntypedStorage, /, *args: object) -> None:
    """byteswap() would write through the storage's address, and crash."""
    if self.device.type != "weft":
        swap(self, *args)
        return
    copy = self.cpu()
    swap(copy, *args)
    self.copy_(copy)
