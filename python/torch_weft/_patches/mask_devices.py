"""Where FlexAttention's masks are made, when the program does not say."""

from typing import Any

import torch

from ._table import Original, wraps

_MODULE = "torch.nn.attention.flex_attention"


def _as_before_the_import(create: Original, args: Any, kwargs: dict[str, Any]) -> Any:
    # The device is the sixth parameter of both functions.
    if len(args) > 5 or kwargs.get("device") is not None:
        return create(*args, **kwargs)
    try:
        return create(*args, **{**kwargs, "device": "cuda" if torch.cuda.is_available() else "cpu"})
    except RuntimeError:
        # The mask's function may use tensors on weft.
        return create(*args, **kwargs)


@wraps(_MODULE, "create_mask", since="2.11")
def dense_on_host(create: Original, *args: Any, **kwargs: Any) -> Any:
    """The mask is made on weft, even for attention on the CPU."""
    return _as_before_the_import(create, args, kwargs)


@wraps(_MODULE, "create_block_mask", since="2.11")
def blocks_on_host(create: Original, *args: Any, **kwargs: Any) -> Any:
    """The mask is made on weft, even for attention on the CPU."""
    return _as_before_the_import(create, args, kwargs)


@wraps(_MODULE, "flex_attention", since="2.11")
def take_blocks_from_host(
    attend: Original,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Any = None,
    block_mask: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Attention on weft refuses a mask that was made with no device named."""
    if block_mask is not None and query.device.type == "weft" and block_mask.kv_indices.is_cpu:
        block_mask = block_mask.to(query.device)
    return attend(query, key, value, score_mod, block_mask, *args, **kwargs)
