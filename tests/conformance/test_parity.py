import parity_cases
import pytest
import torch
from harness import assert_same, check

CASES = [name for name in vars(parity_cases) if name.startswith("case_")]


@pytest.mark.parametrize("name", CASES)
def test_case_returns_what_it_does_on_the_cpu(name):
    case = getattr(parity_cases, name)
    assert_same(case("weft"), case("cpu"))


def test_indexing_a_dimension_of_size_one_gives_eagers_strides():
    x = torch.rand(3).as_strided((1, 1, 1, 3), (1, 1, 1, 1))
    check(lambda x, index: x[:, :, index], x, torch.zeros(16, dtype=torch.long))
