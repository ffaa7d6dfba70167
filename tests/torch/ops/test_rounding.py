"""Where eager's own rounding decides a result, the device follows it or calls the library."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, check, cpu_only, in_cpu_order, sample

aten = torch.ops.aten
EXACT = {"rtol": 0, "atol": 0}
narrow = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])

FORMULAS = {
    "add with alpha": lambda x, y: x.add(y, alpha=0.3),
    "addr": lambda x, y: torch.addr(x, x[:, 0], y[0], beta=0.3, alpha=0.7),
    "floor division": lambda x, y: (x // y, x // 0.03, x // y[:1, :1].expand_as(x)),
    "truncating division": lambda x, y: [x.div(z, rounding_mode="trunc") for z in (y / 50, 0.03)],
    "powers": lambda x, y: (x**3, x**-2),
    "rsqrt": lambda x, y: x.rsqrt(),
    "sigmoid_backward": aten.sigmoid_backward,
    "squared error": lambda x, y: (
        F.mse_loss(x, y, reduction="none"),
        aten.mse_loss_backward(x[0, 0], x, y, 1),
    ),
}


@narrow
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_has_eagers_bits(name, dtype):
    check(FORMULAS[name], sample(9, 64, dtype=dtype), sample(9, 64, dtype=dtype), **EXACT)


@narrow
def test_steps_that_are_rounded_around_a_logarithm(dtype):
    def program(x, y):
        return (x * 3).log_softmax(-1), x.xlogy(y)

    check(program, sample(200, 3, dtype=dtype), sample(200, 3, dtype=dtype))


@narrow
@pytest.mark.parametrize(
    ("program", "call"),
    [
        (lambda x: x.add(x.flip(0), alpha=0.3), "add"),
        (lambda x: x.rsqrt(), "rsqrt"),
        (lambda x: x.softmax(0), "_softmax"),
        (lambda x: F.nll_loss(x, (x[:, 0] > 0).long()), "nll_loss_forward"),
        (lambda x: x.prod(0), "prod"),
    ],
)
@cpu_only
def test_what_depends_on_eagers_vectors_is_a_library_call(program, call, dtype):
    check(program, sample(21, 3, dtype=dtype), calls=[call], **EXACT)


@narrow
@in_cpu_order()
def test_scattered_sums_keep_eagers_precision(dtype):
    def program(x, index):
        spread = index[:, None, None].expand_as(x)
        return (
            x[:3].scatter_add(0, spread, x),
            x[:3].scatter_reduce(0, spread, x, "sum", include_self=False),
            x[:3].index_add(0, index, x),
            x[:3].index_add(0, index.int(), x),
            x[:3].transpose(0, 1).index_add(1, index, x.transpose(0, 1)),
            x[:3, 0, 0].index_add(0, index, x[:, 0, 0]),
        )

    check(program, torch.rand(500, 2, 3).to(dtype), torch.randint(3, (500,)), **EXACT)


@narrow
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("mixed", [False, True])
def test_batch_norm_uses_the_statistics_that_it_saves(dtype, format, mixed):
    x = (sample(5, 8, 3, 7) * 3 + 1).to(dtype).contiguous(memory_format=format)
    parameters = [torch.rand(8).to(torch.float32 if mixed else dtype) for _ in range(4)]
    check(lambda *given: torch.native_batch_norm(*given, True, 0.3, 1e-3), x, *parameters)


def layer_norm_and_gradients(x, weight, bias):
    y = F.layer_norm(x, weight.shape, weight, bias)
    return y, torch.autograd.grad(y, (x, weight, bias), x.detach().flip(0))


@narrow
@cpu_only
def test_the_gradients_of_layer_norm_stay_in_the_graph(dtype):
    inputs = [sample(*sizes, dtype=dtype).requires_grad_() for sizes in ((50, 8), (8,), (8,))]
    check(layer_norm_and_gradients, *inputs, calls=["native_layer_norm_backward"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layer_norm_of_single_elements(dtype):
    inputs = [(9 * sample(*sizes, dtype=dtype)).requires_grad_() for sizes in ((7, 1), (1,), (1,))]
    actual = layer_norm_and_gradients(*(t.detach().to("weft").requires_grad_() for t in inputs))
    assert_same(actual, layer_norm_and_gradients(*inputs), **EXACT)


@pytest.mark.parametrize("length", [100, 768, 777])
def test_a_constant_is_normalised_to_zero(length):
    x = (1000 * torch.rand(50, 1, 1, 1)).expand(50, 6, length, 2).contiguous()
    check(lambda x: F.layer_norm(x, x.shape[2:]), x, **EXACT)
    check(lambda x: F.group_norm(x, 2), x, **EXACT)
    image = x.contiguous(memory_format=torch.channels_last).to("weft")
    assert not F.group_norm(image, 2).any()


def test_a_short_sum_adds_in_eagers_order_with_one_kernel_for_all_lengths():
    compiled = 0
    for length in range(3, 16):
        for _ in range(10):
            x = sample(length) * 10 ** (4 * torch.rand(length))
            compiled += check(torch.sum, x, kernels=1, **EXACT).kernels_compiled
    assert compiled <= 1


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="this PyTorch lacks it")
@narrow
def test_the_chunked_loss_adds_up_as_on_the_cpu(dtype):
    def program(x, weight, target):
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=2)
        return F.linear_cross_entropy(x, weight, target, reduction="sum", options=options)

    inputs = sample(600, 4, dtype=dtype), sample(5, 4, dtype=dtype), torch.randint(5, (600,))
    assert_same(program(*(t.to("weft") for t in inputs)), program(*inputs))
