import torch
from torch_weft._patches.host_tensors import admit_host_tensors


def pass_autocast():
    x = torch.ones(2, 2, device="weft")
    with torch.autocast("weft", torch.bfloat16):
        y = torch.ops.higher_order.cond(x.sum() > 0, torch.mm, torch.add, (x, x))
    assert y.dtype == torch.bfloat16


def pass_host_tensors():
    admit_host_tensors()
    x = torch.ones(2)
    result = torch.ops.higher_order.cond(x.sum() > 0, lambda x: (x + 1,), lambda x: (x - 1,), (x,))
    assert result[0].tolist() == [2, 2]
