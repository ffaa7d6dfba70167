import pytest
import torch
from harness import check


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("invert", [False, True])
def test_membership_of_a_small_set_is_one_kernel(dtype, invert):
    many, few = torch.randint(90, (30, 7)).to(dtype).t(), torch.arange(0, 12, 2).to(dtype)
    if dtype.is_floating_point:
        many[0, 0] = few[1] = torch.nan
    for pair in [(many, few.view(2, 3)), (few, many), (few[2], many), (many, few[2])]:
        check(lambda *pair: torch.isin(*pair, invert=invert), *pair, kernels=1)
