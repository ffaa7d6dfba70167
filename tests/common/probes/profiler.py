import torch_weft as weft

import torch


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
