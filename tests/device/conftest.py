import pytest
import torch_weft as weft

import torch

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402, F401  It turns the disk cache off, before any test uses the device.


@pytest.fixture(autouse=True)
def seeded_and_settled():
    torch.manual_seed(0)
    yield
    # A failure that a test left pending belongs to that test.
    weft.sync(wait=True)
