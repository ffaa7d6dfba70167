"""Attention on jagged nested tensors."""

from typing import Any

import torch

from ._table import Original, wraps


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
