"""The pytest plugin that every test runs under."""

import gc
import os

import pytest

# Workers share the cores, so a thread that spins takes its time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
pytest.register_assert_rewrite("harness")


def pytest_collectstart():
    # It turns the disk cache off before any test uses the device. A process that only hands out
    # tests collects none, and so is spared PyTorch.
    import harness  # noqa: F401


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that live on, which the collector need never visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def seeded_and_settled():
    import torch
    import torch_weft as weft
    from torch_weft._patches.host_tensors import admit_host_tensors

    # Tensors that earlier tests left in cycles must not be freed while this one measures memory.
    gc.collect()
    gc.freeze()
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
