import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import torch


def keep_memory_format():
    x = torch.ones(2, 4, 5, 5, device="weft").to(memory_format=torch.channels_last)
    weight = torch.ones(3, 4, 1, 1, device="weft")
    FakeTensorMode.cache_clear()
    with FakeTensorMode() as mode:
        traced = F.conv2d(mode.from_tensor(x), mode.from_tensor(weight))
    assert traced.stride() == F.conv2d(x, weight).stride()
