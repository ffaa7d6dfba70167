from unittest import mock

import torch
import torch.nn.functional as F
from harness import assert_same, sample
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import create_block_mask, create_mask, flex_attention


def admit_to_flex():
    x = torch.ones(1, 1, 4, 16, device="weft")
    assert flex_attention(x, x, x).sum().item() == 64


def follow_autocast():
    x = torch.ones(1, 1, 4, 16, device="weft", requires_grad=True)
    with torch.autocast("weft", torch.bfloat16):
        y = flex_attention(x, x, x)
    y.sum().backward()
    assert y.dtype == torch.bfloat16 and x.grad.sum().item() == 64


def causal(batch, head, query, key):
    return query >= key


def make_masks_on_host():
    x = sample(1, 1, 5, 8)
    masked = F.scaled_dot_product_attention(x, x, x, create_mask(causal, None, None, 5, 5))
    torch.testing.assert_close(masked, F.scaled_dot_product_attention(x, x, x, is_causal=True))
    group = torch.tensor([0, 0, 1], device="weft")
    mask = create_mask(lambda b, h, q, k: (group[q] == group[k]) & (q >= k), None, None, 3, 3)
    assert (mask.device.type, mask.sum().item()) == ("weft", 4)
    assert create_block_mask(causal, None, None, 5, 5).kv_indices.device.type == "cpu"


# Which devices FlexAttention admits is another patch's matter.
@mock.patch.object(flex, "_validate_device", lambda *tensors: None)
def take_blocks_from_host():
    x, mask = sample(1, 1, 5, 16), create_block_mask(causal, None, None, 5, 5)
    result = flex.flex_attention(*[x.to("weft")] * 3, block_mask=mask)
    assert_same(result, F.scaled_dot_product_attention(x, x, x, is_causal=True))


def attend_padded():
    rows = [torch.ones(length, 2, 4) for length in (3, 1)]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged, device="weft").transpose(1, 2)
    assert F.scaled_dot_product_attention(x, x, x, is_causal=True).values().eq(1).all()
