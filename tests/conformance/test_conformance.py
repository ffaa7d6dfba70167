"""A fixed slice of PyTorch's own test data. `make conformance` runs all of it."""

import conformance
import pytest
from harness import ON_GPU

#: Each group takes every n-th check, from its own start, so that the groups cover different ones.
SLICES = {
    "float32": slice(0, None, 4),
    "float64": slice(1, None, 12),
    "bfloat16": slice(2, None, 16),
    "float16": slice(3, None, 16),
    "int64": slice(2, None, 6),
    "bool": slice(3, None, 6),
    # A GPU has kernels of its own for these.
    "cuda_types": slice(0, 0 if ON_GPU else None, 2),
    "sparse": slice(0, None, 4),
    "errors": slice(0, None, 2),
    "modules": slice(0, None, 4),
    "optimizers": slice(0, None, 4),
}
CHECKS = [
    pytest.param(check, id=f"{group}-{name}")
    for group, chosen in SLICES.items()
    for name, check in list(conformance.checks_of(group, most_samples=4).items())[chosen]
    if not conformance.is_excepted(name, group)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("check", CHECKS)
def test_matches_eager(check):
    check()
