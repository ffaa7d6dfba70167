from concurrent.futures import ThreadPoolExecutor

from harness import cpu_only

import torch


@cpu_only
def default_type_in_threads():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_autocast_dtype, "weft").result() == torch.bfloat16


def pass_higher_order_operators():
    x = torch.ones(2, 2, device="weft")
    with torch.autocast("weft", torch.bfloat16):
        y = torch.ops.higher_order.cond(x.sum() > 0, torch.mm, torch.add, (x, x))
    assert y.dtype == torch.bfloat16
