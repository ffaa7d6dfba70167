"""Where PyTorch would choose a narrower type for weft than it does for the CPU."""

from types import ModuleType

import torch

from .. import _C
from ._table import Original, Undo, edits, wraps


@edits("torch", since="2.11")
def default_type_in_threads(torch: ModuleType) -> Undo:
    """In each new thread autocast means float16, which overflows where the CPU does not."""
    functions = torch.get_autocast_dtype, torch.set_autocast_dtype, torch.set_autocast_enabled
    return _C.give_threads_autocast_type(*functions)


@wraps(
    "torch.nn.modules.linear_cross_entropy_options",
    "LinearCrossEntropyOptions._adjust",
    since="2.13",
)
def choose_as_on_cpu(adjust: Original, *args: object, **kwargs: object) -> object:
    """For a device that it does not know, the chunked loss adds up in 16 bits."""
    if getattr(kwargs.get("device"), "type", None) == "weft":
        kwargs["device"] = torch.device("cpu")
    return adjust(*args, **kwargs)
