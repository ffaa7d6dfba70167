"""An `sdpa_kernel` that was written for CUDA works on either target."""

import pytest
import torch
import torch.nn.functional as F
from harness import ATTENTION, assert_same, counting, cpu_only, sample
from torch.nn.attention import SDPBackend, sdpa_kernel

fused_backends = pytest.mark.parametrize(
    "backend",
    [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION],
)


@fused_backends
@pytest.mark.parametrize(("value_width", "is_fused"), [(8, True), (4, False)])
def test_any_fused_backend_gives_eagers_result(backend, value_width, is_fused):
    inputs = sample(1, 2, 3, 8), sample(1, 2, 5, 8), sample(1, 2, 5, value_width), sample(3, 5)
    with sdpa_kernel(backend), counting() as counts:
        actual = F.scaled_dot_product_attention(*(t.to("weft") for t in inputs))
    assert_same(actual, F.scaled_dot_product_attention(*inputs))
    assert (ATTENTION in counts.library_calls) == is_fused


@fused_backends
def test_dropout_is_accepted_as_on_cuda(backend):
    heads = torch.ones(1, 1, 64, 1, device="weft")
    with sdpa_kernel(backend):
        kept = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5).cpu()
    assert abs(kept.mean() - 1) < 0.1 < kept.max() - kept.min()


@cpu_only
def test_turning_flash_off_still_gives_a_second_derivative():
    def curvature(x):
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            total = F.scaled_dot_product_attention(x, x, x).sum()
        (slope,) = torch.autograd.grad(total, x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    x = sample(1, 1, 3, 4, dtype=torch.float64)
    assert_same(curvature(x.to("weft").requires_grad_()), curvature(x.requires_grad_()))
