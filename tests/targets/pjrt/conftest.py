"""These tests are of the PJRT target alone: `make test-pjrt` runs them."""

import pytest
import torch_weft as weft
from harness import ON_PJRT

collect_ignore_glob = [] if ON_PJRT else ["test_*.py"]


@pytest.fixture(autouse=True)
def no_module_is_refused():
    """A trace that cannot be compiled runs in halves, which could hide that."""
    before = weft._C.target_counts()["refused_modules"]
    yield
    assert weft._C.target_counts()["refused_modules"] == before
