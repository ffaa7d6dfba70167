"""``flash_attention``, on PyTorch's attention."""

import torch
from torch.nn.functional import scaled_dot_product_attention


def flash_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    q_segment_ids: torch.Tensor | None = None,
    kv_segment_ids: torch.Tensor | None = None,
    sm_scale: float = 1.0,
    *,
    ab: torch.Tensor | None = None,
    partition_spec: object = None,
    mesh: object = None,
) -> torch.Tensor:
    """Returns ``softmax((q @ k.mT + ab) * sm_scale) @ v``, among the positions of one segment.

    With a ``partition_spec``, the result is sharded so over ``mesh``, or else the global one.
    """
    if (q_segment_ids is None) != (kv_segment_ids is None):
        raise ValueError("give both q_segment_ids and kv_segment_ids, or neither")
    mask = None
    if q_segment_ids is not None and kv_segment_ids is not None:
        mask = q_segment_ids[:, None, :, None] == kv_segment_ids[:, None, None, :]
    if causal and (mask is not None or ab is not None):
        earlier = torch.ones(q.size(-2), k.size(-2), dtype=torch.bool, device=q.device).tril()
        mask, causal = earlier if mask is None else mask & earlier, False
    if ab is not None:
        bias = (ab * sm_scale).to(q.dtype)
        mask = bias if mask is None else torch.where(mask, bias, -torch.inf)
    result = scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=sm_scale)
    if partition_spec is None:
        return result
    from ._sharding import mark_sharding_with_gradients

    return mark_sharding_with_gradients(result, mesh, partition_spec)
