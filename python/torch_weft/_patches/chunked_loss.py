"""``F.linear_cross_entropy``."""

import torch

from ._table import Original, wraps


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
