"""`linear` without its views, and small products with a vector."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, check, cpu_only, sample, with_gradients
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = cpu_only


@pytest.mark.parametrize("rows", [(), (1,), (40,), (2, 20), (2, 1, 4, 5)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_any_rank_is_one_kernel(rows, has_bias):
    bias = sample(24) if has_bias else None
    check(F.linear, sample(*rows, 32), sample(24, 32), bias, kernels=1)


def test_views_of_larger_tensors():
    def layer(x, weight, bias):
        return F.linear(x[1], weight.t()[2:26], bias[::2]), F.linear(x[..., 0, :], weight.t())

    check(layer, sample(30, 2, 20, 32), sample(32, 30), sample(48))


def test_gradients_and_tangents_pass_through():
    x, weight = sample(2, 20, 32), sample(24, 32)
    check(with_gradients(F.linear), x.clone().requires_grad_(), weight)

    def tangent(x, weight):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(F.linear(forward_ad.make_dual(x, x), weight)).tangent

    check(tangent, x, weight)


def test_a_dispatch_mode_sees_what_it_does_in_eager():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen[-1].append(op)
            return op(*args, **(kwargs or {}))

    seen = []
    for device in ("cpu", "weft"):
        operands = [torch.ones(sizes, device=device) for sizes in [(2, 3, 4), (5, 4), (5,)]]
        seen.append([])
        with Spy():
            F.linear(*operands)
    assert seen[0] == seen[1]


def test_a_result_can_be_written_and_viewed():
    x, weight = sample(2, 20, 32), sample(24, 32)
    ours = F.linear(x.to("weft"), weight.to("weft"))
    ours.view(-1, 24)[3].zero_()
    expected = F.linear(x, weight)
    expected[0, 3] = 0
    assert_same(ours, expected)


def test_sizes_that_do_not_match_raise_at_the_call():
    with pytest.raises(RuntimeError, match=r"shapes cannot be multiplied \(6x4 and 3x5\)"):
        F.linear(torch.ones(2, 3, 4, device="weft"), torch.ones(5, 3, device="weft"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_small_matrix_times_a_vector_fuses(dtype):
    matrix, vector = sample(50, 20, dtype=dtype), sample(20, dtype=dtype)
    check(lambda m, v: (m @ v).tanh(), matrix, vector, kernels=1)
    check(lambda m, v: torch.addmv(v, m.t(), m[:, 0], beta=0.5, alpha=-2), matrix, vector)
    check(lambda m, v: torch.addmv(v[0] / 0, m, v, beta=0), matrix, vector)
    check(
        lambda m, v: torch.addmv(m[:, 0], m[:, :0], v[:0], beta=3), matrix, vector, calls=["addmv"]
    )
