from harness import counting, cpu_only
from torch.utils.benchmark import Timer

import torch


def keep_results():
    timer = Timer("x.exp()", globals={"x": torch.randn(9).to("weft")})
    with counting() as counts:
        timer.timeit(5)
    assert counts.kernels_launched >= 5


@cpu_only
def admit_cpp():
    Timer("torch::ones({1});", language="c++")
