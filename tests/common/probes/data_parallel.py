import os

from harness import cpu_only, sample
from torch.distributed.utils import _recursive_to

import torch

from . import own_process


@cpu_only
@own_process
def stream_of_any_rank():
    os.environ["RANK"] = "3"
    torch.weft.set_device(3)
    # How DistributedDataParallel moves its inputs.
    (moved,) = _recursive_to(torch.ones(2, device="weft:0"), torch.device("weft", 3), True)
    assert moved.device.type == "weft"


@cpu_only
def leave_module_in_place():
    model, x = torch.nn.Linear(4, 2), sample(3, 4)
    expected = model(x)
    torch.testing.assert_close(torch.nn.DataParallel(model)(x), expected)
    assert model.weight.is_cpu


def move_inputs():
    model, x = torch.nn.Linear(4, 2), sample(3, 4)
    expected = model(x)
    result = torch.nn.DataParallel(model.to("weft"))(x)
    torch.testing.assert_close(result, expected.to("weft"))
    wrapped = torch.nn.DataParallel(model.cpu())
    optimizer = torch.optim.SGD(wrapped.parameters(), 1.0)
    with torch.inference_mode():
        torch.testing.assert_close(wrapped(x.to("weft")), expected.to("weft"))
    wrapped(x.to("weft")).sum().backward()
    before = model.bias.detach().clone()
    optimizer.step()
    torch.testing.assert_close(model.bias.detach(), before - 3)
