import torch.nn.functional as F

import torch


def attend_padded():
    rows = [torch.ones(length, 2, 4) for length in (3, 1)]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged, device="weft").transpose(1, 2)
    assert F.scaled_dot_product_attention(x, x, x, is_causal=True).values().eq(1).all()
