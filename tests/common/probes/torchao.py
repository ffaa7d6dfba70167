import torch
import torch_weft as weft


def multiply_bytes():
    from torchao.kernel import intmm

    x = torch.ones(8, 8, dtype=torch.int8, device="weft")
    with weft.forbid_sync():
        y = intmm.safe_int_mm(x, x)
    assert y.eq(8).all()
