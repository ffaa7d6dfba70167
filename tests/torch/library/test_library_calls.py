"""Operators with no lowering run ATen's kernel: inside the graph if they have a shape rule."""

import os

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, check, counting, cpu_only, run_python, sample

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def with_gradient(function):
    def program(x):
        y = function(x * 2)
        gradient = torch.autograd.grad(y.square().sum(), x)
        return y + 1, gradient

    return program


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (lambda x: x @ x, ["bmm"]),
        (lambda x: x.erfc(), ["erfc"]),
        (lambda x: x.lgamma(), ["lgamma", "digamma"]),
        (
            lambda x: F.conv2d(x, x[..., :3, :3], x[:, 0, 0, 0], padding=1),
            ["convolution", "convolution_backward"],
        ),
        (
            lambda x: F.conv_transpose2d(x[:, :2], x[..., :2, :2], stride=2),
            ["convolution", "convolution_backward"],
        ),
        (
            lambda x: F.adaptive_avg_pool2d(x, 3),
            ["_adaptive_avg_pool2d", "_adaptive_avg_pool2d_backward"],
        ),
        (lambda x: F.interpolate(x, scale_factor=2), []),
        (
            lambda x: F.interpolate(x, scale_factor=1.5),
            ["upsample_nearest2d", "upsample_nearest2d_backward"],
        ),
        (
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
            ["upsample_bilinear2d", "upsample_bilinear2d_backward"],
        ),
        (
            lambda x: F.scaled_dot_product_attention(*[x[:1, :1].contiguous()] * 3, is_causal=True),
            [ATTENTION, ATTENTION + "_backward"],
        ),
    ],
)
def test_stays_in_the_graph(function, calls, format):
    x = (torch.rand(2, 3, 8, 8) + 0.1).contiguous(memory_format=format).requires_grad_()
    check(with_gradient(function), x, calls=calls, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("options", [{}, {"include_last_offset": True}, {"padding_idx": 1}])
def test_an_embedding_bag_stays_in_the_graph(mode, dtype, options):
    def bags(weight):
        indices = torch.arange(9, device=weight.device) % 4
        offsets = torch.arange(0, 10, 3, device=weight.device)
        return F.embedding_bag(indices, weight, offsets, mode=mode, **options)

    weight = sample(4, 5, dtype=dtype)
    check(bags, weight, calls=["_embedding_bag_forward_only"])
    is_lowered = mode != "max" and "include_last_offset" not in options
    calls = ["_embedding_bag"] + ([] if is_lowered else ["_embedding_bag_backward"])
    check(with_gradient(bags), weight.requires_grad_(), calls=calls)


def test_complex_arithmetic_stays_in_the_graph():
    def program(z):
        z[1:].mul_(z[0].clone())
        return z.exp(), torch.view_as_real(z).sum(-1)

    check(program, sample(4, 9, dtype=torch.complex128), calls=["mul", "exp"])


def test_a_vector_times_a_matrix_across_its_memory_order():
    check(lambda x: x[:1] @ x, sample(9, 9), kernels=0, calls=["mm"])


def test_a_strided_operand_is_not_copied():
    x = sample(600, 600).to("weft")
    with counting() as counts:
        torch.weft.reset_peak_memory_stats()
        before = torch.weft.memory_allocated()
        product = torch.addmv(x[0], x.t(), x[1])
    assert counts.kernels_launched == 0
    assert torch.weft.max_memory_allocated() - before <= 2 * product.nbytes


def test_an_operator_with_no_shape_rule_runs_at_once_and_is_reported():
    x = torch.tensor([3, 1, 3, 2])
    with counting() as counts:
        found = (x.to("weft") * 2).unique_consecutive()
        assert weft.metrics().flushes == 1
    assert counts.library_calls == {"aten::unique_consecutive": 1}
    assert_same(found, (x * 2).unique_consecutive())


def test_an_operator_that_runs_at_once_writes_only_to_its_own_tensor():
    x = torch.zeros(4, device="weft")
    twin, later = x.clone(), x + 1
    x.put_(torch.tensor([1], device="weft"), torch.tensor([5.0], device="weft"))
    assert (x.tolist(), twin.tolist(), later.tolist()) == ([0, 5, 0, 0], [0] * 4, [1] * 4)


def test_a_custom_operator_with_a_cpu_kernel():
    @torch.library.custom_op("weft_tests::halve", mutates_args=(), device_types="cpu")
    def halve(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() / 2)

    result = halve(torch.arange(3.0, device="weft") * 2)
    assert (result.device.type, result.tolist()) == ("weft", [0, 1, 2])


def under_a_passing_default_type(x):
    torch.set_default_dtype(torch.float64)
    try:
        return (x.abs() * 30).long().i0()
    finally:
        torch.set_default_dtype(torch.float32)


def lazy_clone(x):
    return x._lazy_clone().add_(1), x


def many_narrow_terms(x):
    ones, index = x.new_ones(999, 20).bfloat16(), x.new_zeros(999, 1).long()
    return ones[:2].index_add(0, index[:, 0], ones), ones[:2].scatter_add(
        0, index.expand(999, 20), ones
    )


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x[:, torch.tensor([True, False, True])],
        lambda x: x[torch.tensor([], dtype=torch.long)],
        lambda x: torch.isin(0, x.long()),
        lambda x: torch.mode(x.long(), out=(x.new_empty(0).long(), x.new_empty(0).long())),
        lambda x: torch.addmm(x[:1], x[:1] * torch.nan, x.t(), alpha=0),
        under_a_passing_default_type,
        lazy_clone,
        many_narrow_terms,
    ],
)
def test_corner_cases_match_eager(program):
    x = sample(3, 3)
    assert_same(program(x.to("weft")), program(x))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x[:0, :1].ldexp_(x[:0]),
        lambda x: x[0, 0].clone().addr_(x[0], x[1]),
        lambda x: x.narrow_copy(2, 0, 1),
    ],
)
def test_corner_cases_are_refused_as_in_eager(program):
    for device in ("cpu", "weft"):
        with pytest.raises(RuntimeError):
            program(sample(3, 3).to(device))


@cpu_only
def test_asking_a_kernel_for_its_types_gives_it_valid_pivots():
    """PyTorch 2.11 hands them to LAPACK unchecked, which then writes outside its matrix."""
    checked_heap = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3"}
    source = """
        import torch, torch_weft
        matrix, right = (2 * torch.eye(5)).to("weft"), torch.ones(5, 1).to("weft")
        print(torch.linalg.ldl_solve(*torch.linalg.ldl_factor(matrix), right).sum().item())
        print(torch.linalg.lu_solve(*torch.linalg.lu_factor(matrix), right).sum().item())
    """
    result = run_python(source, env=os.environ | checked_heap)
    assert result.stdout == "2.5\n2.5\n", result.stderr
