"""Convolutions of fake tensors, with which ``torch.compile`` and ``torch.export`` trace."""

import torch

from ._table import Original, wraps


@wraps("torch._C", "_conv_determine_backend_memory_format", since="2.11")
def keep_memory_format(
    choose: Original, x: torch.Tensor, weight: torch.Tensor, backend: object, /
) -> object:
    """For a device that it does not know, tracing takes each result to be contiguous."""
    if x.device.type != "weft":
        return choose(x, weight, backend)
    formats = {torch._prims_common.suggest_memory_format(t) for t in (x, weight)}
    return next(iter(formats - {torch.contiguous_format}), torch.contiguous_format)
