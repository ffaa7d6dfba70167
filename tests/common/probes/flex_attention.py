from torch.nn.attention.flex_attention import flex_attention

import torch


def admit_weft():
    x = torch.ones(1, 1, 4, 16, device="weft")
    assert flex_attention(x, x, x).sum().item() == 64


def follow_autocast():
    x = torch.ones(1, 1, 4, 16, device="weft", requires_grad=True)
    with torch.autocast("weft", torch.bfloat16):
        y = flex_attention(x, x, x)
    y.sum().backward()
    assert y.dtype == torch.bfloat16 and x.grad.sum().item() == 64
