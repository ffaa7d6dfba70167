"""FlexAttention and its masks, and attention on jagged nested tensors.

FlexAttention's operator is made of ordinary ones wherever Inductor does not compile it.
"""

from types import ModuleType
from typing import Any

import torch

from ._table import Original, Undo, edits, wraps
from .higher_order import AUTOCAST_KEY

_FLEX = "torch.nn.attention.flex_attention"


@wraps(_FLEX, "_validate_device", since="2.11")
def admit_to_flex(validate: Original, query: torch.Tensor, /, *others: torch.Tensor) -> None:
    """FlexAttention refuses any device that is not on its list."""
    if query.device.type != "weft":
        validate(query, *others)


@edits("torch._higher_order_ops.flex_attention", since="2.13")
def follow_autocast(module: ModuleType) -> Undo:
    """Autocast does not cast its arguments, and so its gradient fails on mixed types."""
    op, cast = module.flex_attention, module.flex_attention_autocast_cpu

    def kernel(*args: Any, **kwargs: Any) -> object:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(AUTOCAST_KEY)):
            return cast(*args, **kwargs)

    def undo() -> None:
        del op.py_kernels[AUTOCAST_KEY]
        op._dispatch_cache.clear()
        op.fallthrough(AUTOCAST_KEY)

    op.py_impl(AUTOCAST_KEY)(kernel)
    return undo


@wraps(_FLEX, "create_mask", since="2.11")
@wraps(_FLEX, "create_block_mask", since="2.11")
def make_masks_on_host(create: Original, *args: Any, **kwargs: Any) -> Any:
    """The mask is made on weft, even for attention on the CPU."""
    # The device is the sixth parameter of both functions.
    if len(args) > 5 or kwargs.get("device") is not None:
        return create(*args, **kwargs)
    try:
        return create(*args, **{**kwargs, "device": "cuda" if torch.cuda.is_available() else "cpu"})
    except RuntimeError:
        # The mask's function may use tensors on weft.
        return create(*args, **kwargs)


@wraps(_FLEX, "flex_attention", since="2.11")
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


def _are_sequences_of_heads(tensors: tuple[Any, ...]) -> bool:
    """Of sizes (batch, heads, ragged, features), with no holes between the sequences."""
    return all(
        t.layout == torch.jagged
        and t.device.type == "weft"
        and t.dim() == 4
        and t._ragged_idx == 2
        and t.lengths() is None
        and t.size(0) == tensors[0].size(0)
        for t in tensors
    )


def _padded(heads: Any) -> Any:
    rows = heads.transpose(1, 2)
    sizes = rows.size(0), rows._get_max_seqlen(), *rows.shape[2:]
    return rows.to_padded_tensor(0.0, sizes).transpose(1, 2)


@wraps("torch.nested._internal.sdpa", "jagged_scaled_dot_product_attention", since="2.11")
def attend_padded(
    attend: Original,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> object:
    """Only CUDA takes a causal mask, or parts of one projection. The rest hold all the scores."""
    from torch.nested._internal.nested_tensor import nested_from_padded

    if attn_mask is not None or not _are_sequences_of_heads((query, key, value)):
        return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if key.size(2) != value.size(2) and not torch.equal(key.offsets(), value.offsets()):
        raise ValueError("the keys and the values of attention must have the same lengths")
    queries, keys, values = map(_padded, (query, key, value))
    places = torch.arange(keys.size(2), device=keys.device)
    seen = places < key.offsets().diff().view(-1, 1, 1, 1)
    if is_causal:
        seen = seen & (places <= torch.arange(queries.size(2), device=keys.device).unsqueeze(1))
    output = torch.nn.functional.scaled_dot_product_attention(
        queries, keys, values, seen, dropout_p, scale=scale, enable_gqa=enable_gqa
    )
    return nested_from_padded(
        output.transpose(1, 2),
        query.offsets(),
        min_seqlen=query._maybe_min_seqlen,
        max_seqlen=query._maybe_max_seqlen,
        sum_S=query._values.size(1),
    ).transpose(1, 2)
