import pytest

import torch


def guard_export():
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        torch.to_dlpack(torch.ones(3, device="weft"))


def export_to_host():
    assert torch.from_dlpack(torch.ones(3, device="weft"), device="cpu").tolist() == [1] * 3
