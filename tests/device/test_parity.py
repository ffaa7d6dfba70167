import parity_cases
import pytest
from harness import assert_same

CASES = [name for name in vars(parity_cases) if name.startswith("case_")]


@pytest.mark.parametrize("name", CASES)
def test_case_returns_what_it_does_on_the_cpu(name):
    case = getattr(parity_cases, name)
    assert_same(case("weft"), case("cpu"))
