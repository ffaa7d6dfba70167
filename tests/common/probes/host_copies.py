import faulthandler
import os
import resource

import pytest
import torch
from harness import counting, cpu_only


def print_from_host():
    x = torch.arange(3.0).to("weft")
    with counting() as counts:
        assert repr(x) == "tensor([0., 1., 2.], device='weft:0')"
    assert (counts.host_reads, counts.ops_recorded) == (1, 0)


@cpu_only
def swap_on_host():
    x = torch.tensor([1, 2], dtype=torch.int16).to("weft")
    # Without the patch it crashes.
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            x.untyped_storage().byteswap(x.dtype)
            os._exit(x.tolist() != [256, 512])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def guard_dlpack():
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        torch.to_dlpack(torch.ones(3, device="weft"))


def export_to_host():
    assert torch.from_dlpack(torch.ones(3, device="weft"), device="cpu").tolist() == [1] * 3
