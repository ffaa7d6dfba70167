"""The pytest plugin that every test runs under."""

import os

import pytest
import torch_weft as weft
from torch_weft._patches.host_tensors import admit_host_tensors

import torch

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402, F401  It turns the disk cache off, before any test uses the device.


@pytest.fixture(autouse=True)
def seeded_and_settled():
    torch.manual_seed(0)
    yield
    admit_host_tensors(False)
    # A failure that a test left pending belongs to that test.
    try:
        weft.sync(wait=True)
    except RuntimeError as error:
        # A dead context would fail every later test. A worker that exits is replaced.
        if "CUDA error" in str(error) and "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise
