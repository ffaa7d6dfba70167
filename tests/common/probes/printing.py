from harness import counting

import torch


def print_from_host():
    x = torch.arange(3.0).to("weft")
    with counting() as counts:
        assert repr(x) == "tensor([0., 1., 2.], device='weft:0')"
    assert (counts.host_reads, counts.ops_recorded) == (1, 0)
