"""Long Python loops, whose plans and kernels must not grow faster than they do."""

import pytest
import torch
from harness import assert_same, check, counting


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "take",
    [lambda x, i: x[i], lambda x, i: x[:, i % 9], lambda x, i: x[i : i + 3], lambda x, i: x[2]],
)
def test_the_gradient_of_a_loop_over_parts_has_eagers_bits(take, dtype):
    def gradient(x, weights):
        total = sum((take(x, i) * take(weights, i)).sum() for i in range(12))
        (grad,) = torch.autograd.grad(total, x)
        return grad, grad.signbit()

    weights = torch.randn(20, 9).to(dtype)
    weights[2] = -0.0
    check(gradient, torch.randn(20, 9).to(dtype).requires_grad_(), weights, rtol=0, atol=0)


def test_more_rows_need_no_more_kernels():
    def compiles(rows):
        x = torch.randn(rows, 37, dtype=torch.float64)
        ours = x.to("weft").requires_grad_()
        with counting() as counts:
            total = sum((ours[i] * ours[i]).sum() for i in range(rows))
            total.backward()
        assert_same((total, ours.grad), ((x * x).sum(), 2 * x))
        # One for each addition to a row, and a few for the sums.
        assert 2 * rows - 1 <= counts.kernels_launched < 3 * rows
        return counts.kernels_compiled

    assert compiles(100) < 16
    assert compiles(400) < 8
