import pytest

import torch


def guard_export():
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        torch.ones(3, device="weft").__dlpack__()


def guard_device():
    with pytest.raises(BufferError, match=r"\.cpu\(\)"):
        torch.ones(3, device="weft").__dlpack_device__()
