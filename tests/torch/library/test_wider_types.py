"""Types that CUDA accepts and the CPU does not. conformance.py goes through all of op_db's."""

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, cpu_only


def test_integers_are_counted_without_a_wait():
    ids = torch.tensor([0, 3, 3, 1, 3, 0, 4, -1], dtype=torch.int32)
    with counting() as counts, weft.forbid_sync():
        totals = torch.histc(ids.to("weft"), bins=4, min=0, max=3)
    assert (counts.flushes, counts.library_calls) == (1, {"aten::histc": 1})
    assert_same(totals, torch.tensor([2, 1, 0, 3], dtype=torch.int32))


def test_large_integers_keep_their_bins():
    ids = 2**40 + torch.tensor([0, 1, 1, 3])
    assert torch.histc(ids.to("weft"), 4, 2**40, 2**40 + 4).tolist() == [1, 2, 0, 1]


@cpu_only
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_images_are_resized_in_16_bits(mode, dtype):
    def resized(x):
        y = F.interpolate(x, (3, 4), mode=mode, antialias=True)
        return y, torch.autograd.grad(y.sum(), x)[0]

    x = torch.randn(1, 2, 7, 9).to(dtype)
    expected = [t.to(dtype) for t in resized(x.float().requires_grad_())]
    assert_same(resized(x.to("weft").requires_grad_()), expected)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_wider_argument_keeps_the_result_wide():
    x = torch.tensor([300 + 0j, 400 + 0j]).to("weft").to(torch.complex32)
    assert_same(x.prod(dtype=torch.complex64), torch.tensor(120000 + 0j))


def test_types_that_neither_accepts_are_refused():
    x = torch.ones(4, 4, device="weft")
    with pytest.raises(NotImplementedError, match="Bool"):
        torch.histc(x.bool())
    with pytest.raises(RuntimeError, match="BFloat16"):
        torch.fft.fft(x.bfloat16())
