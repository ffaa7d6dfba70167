import torch
import torch_weft as weft
from harness import counting, cpu_only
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


@cpu_only
def record_scan():
    x = torch.ones(50, 2, device="weft")
    with counting() as counts:
        torch.ops.higher_order.scan(lambda total, row: (total + row,), [x[0]], [x], ())
    assert counts.ops_recorded < 50


@cpu_only
def record_while_loop():
    x = torch.ones(2, device="weft")
    with weft.forbid_sync():
        torch.ops.higher_order.while_loop(lambda x: x.sum() < 9, lambda x: (2 * x,), (x,), ())


@cpu_only
def record_cond():
    x = torch.ones(2, device="weft")
    with weft.forbid_sync():
        torch.ops.higher_order.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
