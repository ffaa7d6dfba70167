"""Printing a tensor."""

from typing import Any

import torch

from ._table import Original, wraps

_MAX_COPIED = 2**24


@wraps("torch._tensor_str", "_tensor_str", since="2.11")
def print_from_host(to_text: Original, tensor: torch.Tensor, indent: int, /) -> Any:
    """Choosing a format reads a tensor about ten times, each after some more operators."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if is_plain and tensor.device.type == "weft" and 0 < tensor.numel() <= _MAX_COPIED:
        tensor = tensor.cpu()
    return to_text(tensor, indent)
