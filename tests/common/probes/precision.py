from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from harness import assert_same, cpu_only, sample


@cpu_only
def default_type_in_threads():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_autocast_dtype, "weft").result() == torch.bfloat16


def choose_as_on_cpu():
    def loss(x, weight, target):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
        weight = weight.detach().requires_grad_()
        total = F.linear_cross_entropy(x, weight, target, reduction="sum", options=options)
        return total, torch.autograd.grad(total, weight)

    inputs = (*(sample(n, 4, dtype=torch.float16) for n in (200, 5)), torch.randint(5, (200,)))
    assert_same(loss(*(t.to("weft") for t in inputs)), loss(*inputs))
