import torch
import torch_weft as weft
from harness import counting, cpu_only
from torch.utils.benchmark import Timer


def keep_results():
    timer = Timer("x.exp()", globals={"x": torch.randn(9).to("weft")})
    with counting() as counts:
        timer.timeit(5)
    assert counts.kernels_launched >= 5


@cpu_only
def admit_cpp():
    Timer("torch::ones({1});", language="c++")


def lend_to_executor():
    x = torch.randn(9).to("weft")
    with torch.autograd.profiler.profile() as profile:
        kept = x.exp()  # noqa: F841
        weft.sync()
    assert "weft::kernel exp" in {event.key for event in profile.key_averages()}


def take_from_executor():
    x = torch.randn(9).to("weft")
    try:
        with torch.autograd.profiler.profile() as profile:
            kept = x.exp()  # noqa: F841
    finally:
        weft._C.stop_profiling()
    assert "weft::kernel exp" in {event.key for event in profile.key_averages()}
