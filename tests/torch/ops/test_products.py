"""Matrix products as generated code."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import (
    ALWAYS_CALLED,
    FLOATS,
    check,
    counting,
    cpu_only,
    moved,
    sample,
    whole_numbers,
    with_gradients,
    without_size_thresholds,
)

EXACT = {"rtol": 0, "atol": 0}


def strided(chooser, *sizes, dtype):
    """Transposed, sliced or broadcast at random."""
    kind = chooser.choice(["plain", "plain", "transposed", "transposed", "sliced", "broadcast"])
    if kind == "transposed":
        return whole_numbers(*sizes[:-2], sizes[-1], sizes[-2], dtype=dtype).mT
    if kind == "sliced":
        return whole_numbers(*sizes[:-1], 2 * sizes[-1] + 3, dtype=dtype)[..., 3::2]
    if kind == "broadcast":
        return whole_numbers(1, *sizes[1:], dtype=dtype).expand(sizes)
    return whole_numbers(*sizes, dtype=dtype)


@pytest.mark.parametrize("seed", range(60))
def test_any_sizes_and_strides(seed):
    chooser = random.Random(seed)
    batch = chooser.choice([(), (), (1,), (3,)])
    m = n = k = 1
    while not 20_000 < m * n * k < 30_000_000:
        m, n, k = (chooser.choice([1, 2, 5, 7, 16, 33, 70, 200, 517, 3001]) for _ in range(3))
    dtype = chooser.choice(FLOATS[:2])
    left, right = (strided(chooser, *batch, *sizes, dtype=dtype) for sizes in [(m, k), (k, n)])
    add = torch.baddbmm if batch else torch.addmm
    check(torch.bmm if batch else torch.mm, left, right, **EXACT)
    bias = whole_numbers(*chooser.choice([(n,), (m, 1), (*batch, m, n), ()]), dtype=dtype)
    check(lambda *inputs: add(*inputs, beta=2, alpha=-0.5), bias, left, right, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_linear_and_its_gradients(dtype):
    inputs = [whole_numbers(*s, dtype=dtype) for s in [(3, 17, 50), (37, 50), (37,)]]
    check(with_gradients(F.linear), *(t.requires_grad_() for t in inputs), **EXACT)


@pytest.mark.parametrize("seed", range(40))
def test_16_bit_floats_of_any_sizes_and_strides(seed):
    chooser = random.Random(seed)
    batch = chooser.choice([(), (), (3,)])
    m = n = k = 1
    while not 20_000 < m * n * k < 10_000_000:
        m, n, k = (chooser.choice([1, 2, 5, 7, 16, 33, 70, 200, 517, 3001]) for _ in range(3))
    dtype = chooser.choice([torch.bfloat16, torch.bfloat16, torch.float16])
    left, right = (strided(chooser, *batch, *sizes, dtype=dtype) for sizes in [(m, k), (k, n)])
    # Eager rounds some of its partial sums.
    expected = (left.float() @ right.float()).to(dtype)
    with counting() as counts:
        actual = moved(left, "weft") @ moved(right, "weft")
    assert torch.equal(actual.cpu(), expected)
    assert set(counts.library_calls) <= ALWAYS_CALLED


def test_bfloat16_rounds_once():
    x, w, b = (whole_numbers(*s, dtype=torch.bfloat16) for s in [(20, 900), (37, 900), (37,)])
    actual = F.linear(x.to("weft"), w.to("weft"), b.to("weft")).cpu()
    assert torch.equal(actual, F.linear(x.float(), w.float(), b.float()).bfloat16())


@pytest.mark.parametrize("depth", [300, 100_000])
def test_sums_are_as_accurate_as_eagers(depth):
    a, b = sample(13, depth), sample(depth, 21)
    exact = a.double() @ b.double()
    ours = (a.to("weft") @ b.to("weft")).cpu()
    assert (ours - exact).norm() <= 2 * (a @ b - exact).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("depth", [40, 41])
def test_infinities_and_nan_stay_in_their_rows_and_columns(dtype, depth):
    a, b = whole_numbers(31, depth, dtype=dtype), whole_numbers(depth, 35, dtype=dtype)
    a[30, -1], a[3, 0], b[7, 34] = torch.inf, torch.nan, -torch.inf
    ignored = torch.full((35,), torch.nan, dtype=dtype)

    def products(a, b, ignored):
        # With AMX and an odd depth, eager's 16-bit product lets a NaN into the row before its own.
        if a.is_cpu:
            a, b, ignored = a.float(), b.float(), ignored.float()
        return a.mm(b).to(dtype), ignored.addmm(a, b, beta=0).to(dtype)

    check(products, a, b, ignored, **EXACT)


@cpu_only
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
@pytest.mark.parametrize("rows", [4, 16, 17, 33, 49, 100])
def test_narrow_products_at_the_edges_of_a_matrix_units_registers(dtype, rows):
    multiply = torch.mm if dtype.is_floating_point else torch._int_mm
    for depth, columns in [(4, 1), (36, 17), (68, 33), (144, 49), (148, 64), (1100, 81)]:
        a = whole_numbers(rows, depth + 8, dtype=dtype)
        b = whole_numbers(depth, columns, dtype=dtype)
        for left in (lambda a: a[:, 4:-4], lambda a: a[:1, 8:].expand(rows, -1)):
            with without_size_thresholds(), counting() as counts:
                actual = multiply(left(a.to("weft")), b.to("weft"))
            assert not counts.library_calls
            assert torch.equal(actual.cpu(), (left(a).double() @ b.double()).to(actual.dtype))


@cpu_only
def test_a_small_bfloat16_product_is_generated_and_keeps_nan_in_its_row():
    a, b = whole_numbers(49, 17, dtype=torch.bfloat16), whole_numbers(17, 9, dtype=torch.bfloat16)
    a[3, 0] = torch.nan
    check(lambda a, b: (a.float() @ b.float()).bfloat16() if a.is_cpu else a @ b, a, b, **EXACT)


def test_bias_activation_and_residual_are_an_epilogue():
    inputs = whole_numbers(4, 75, 96) / 8, whole_numbers(96, 96) / 8, sample(96)
    check(lambda x, w, b: F.gelu(F.linear(x, w, b)) + x, *inputs, kernels=1)


def test_an_epilogue_does_not_write_over_a_factor():
    def block(x, w):
        doubled = (x * 2).cumsum(1)
        return doubled @ w + doubled

    check(block, whole_numbers(40, 700), whole_numbers(700, 700), kernels=2, **EXACT)


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y.t().contiguous() + 1,
        lambda y: y + y.t(),
        lambda y: y[1:] - y[:-1],
        lambda y: (y + torch.arange(60, device=y.device), y.sum(0)),
        lambda y: y.view(6, 10, 60) + y[:10],
        lambda y: y.view(torch.int32) + 1,
    ],
)
def test_readers_that_are_no_plain_epilogue(after):
    check(lambda a, b: after(a @ b), whole_numbers(60, 300), whole_numbers(300, 60), **EXACT)


@cpu_only
def test_new_sizes_compile_nothing():
    w = sample(80, 64).to("weft")
    for columns in (64, 65):  # whole vectors are a class of their own
        F.linear(sample(50, 64).to("weft"), w[:columns]).relu().cpu()
    with counting() as counts:
        for rows in range(7, 20):
            F.linear(sample(rows, 64).to("weft"), w[: 60 + rows]).relu().cpu()
            F.linear(sample(rows * (rows - 6), 64).to("weft"), w[:64]).relu().cpu()
    assert counts.kernels_compiled == 0
    assert not counts.library_calls


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_decoding_starts_while_it_is_being_recorded(needs_gradients):
    w = torch.eye(1024).to("weft").requires_grad_()
    x = start = sample(1, 1024).to("weft")
    with counting() as counts, torch.set_grad_enabled(needs_gradients):
        for _ in range(200):
            x = F.linear(x, w)
    assert (counts.flushes == 1) if needs_gradients else (2 < counts.flushes < 10)
    assert torch.equal(x.cpu(), start.cpu())


@cpu_only
def test_bits_do_not_depend_on_threads():
    a, b = sample(50, 9000).to("weft"), sample(9000, 70).to("weft")
    threads = torch.get_num_threads()
    results = []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            results.append((a @ b).cpu())
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)


@cpu_only
class TestSumsOfProducts:
    @staticmethod
    def factors(count=6):
        return [whole_numbers(*sizes) for _ in range(count) for sizes in [(90, 5), (5, 70)]]

    @staticmethod
    def products(factors):
        return [left @ right for left, right in zip(factors[::2], factors[1::2], strict=True)]

    @pytest.mark.parametrize("transposes", [False, True])
    @pytest.mark.parametrize("has_base", [False, True])
    def test_they_become_one(self, transposes, has_base):
        def total(base, *factors):
            terms = [p.t() if transposes else p for p in self.products(factors)]
            return sum(terms, base) if has_base else sum(terms[1:], terms[0])

        inputs = [whole_numbers(*((70, 90) if transposes else (90, 70))), *self.factors()]
        check(total, *inputs, **EXACT)
        plan = str(weft.explain(total(*(t.to("weft") for t in inputs))))
        assert plan.count("tiled kernel") == 1

    def test_a_term_with_another_reader_keeps_its_value(self):
        def totals(*factors):
            terms = self.products(factors)
            head = sum(terms[1:5], terms[0])
            return terms[2], head, sum(terms[5:], head)

        check(totals, *self.factors(12), **EXACT)

    def test_a_recurrent_weights_gradient(self):
        def unrolled(state, weight):
            for _ in range(6):
                state = F.linear(state, weight).clamp(-2, 2)
            return state

        inputs = (whole_numbers(*sizes).double().requires_grad_() for sizes in [(4, 80), (80, 80)])
        check(with_gradients(unrolled), *inputs, **EXACT)


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_a_batch_of_tiny_products_is_one_reduction(dtype):
    rows = whole_numbers(70, 9, 33, dtype=dtype)
    check(lambda t: torch.bmm(t, t.mT) + 1, rows, kernels=1, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("rows", [(1,), (1, 1), (3, 17)])
@pytest.mark.parametrize("bias", [None, (37,), (1,)])
def test_linear_takes_its_operands_where_they_lie(dtype, rows, bias):
    def linear(x, w, b):
        return F.linear(x[1], w[2:, 1::2], b), F.linear(x[0], w.T[1::2, 2:].contiguous().T, b)

    x, w = whole_numbers(2, *rows, 500, dtype=dtype), whole_numbers(39, 1000, dtype=dtype)
    check(linear, x, w.sign(), bias and whole_numbers(*bias, dtype=dtype), **EXACT)


@pytest.mark.parametrize(
    "weight, bias",
    [(sample(40, 499), None), (sample(40, 500), sample(39)), (sample(40, 500).double(), None)],
)
def test_linear_refuses_what_eager_does(weight, bias):
    x = sample(3, 500)
    with pytest.raises(RuntimeError) as expected:
        F.linear(x, weight, bias)
    with pytest.raises(RuntimeError) as actual:
        F.linear(x.to("weft"), weight.to("weft"), None if bias is None else bias.to("weft")).cpu()
    assert str(actual.value).startswith(str(expected.value))


@cpu_only
@pytest.mark.parametrize("sizes", [(2, 400, 16), (3, 2, 5), (1, 300, 300)])
def test_a_batch_of_matrices_times_vectors_fuses(sizes):
    def step(state, vectors):
        return ((state + 1) @ vectors[:, 1, :, None]).relu()

    vectors = whole_numbers(sizes[0], 3, sizes[2])
    check(step, whole_numbers(*sizes), vectors, kernels=1, **EXACT)


@pytest.mark.parametrize("columns", [17, 20, 24, 40, 72, 80, 100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tall_product_whose_last_panel_is_narrow(columns, dtype):
    x, w = whole_numbers(601, 700, dtype=dtype), whole_numbers(700, columns, dtype=dtype)
    expected = (x.float() @ w.float()).to(dtype)
    for finish in (torch.clone, torch.relu):
        assert torch.equal(finish(x.to("weft") @ w.to("weft")).cpu(), finish(expected))
