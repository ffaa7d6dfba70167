import math

import numpy as np
import pytest
import torch
import torch_weft as weft
from harness import DTYPES, FLOATS, INTEGERS, check, sample, whole_numbers

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, math.inf, -math.inf, math.nan]


def sweep(dtype):
    """Every magnitude, subnormals included, and more closely the range where functions bend."""
    info = torch.finfo(dtype)
    low, high = math.log2(info.tiny) - 20, math.log2(info.max) - 0.01
    wide = torch.linspace(low, high, 20_001, dtype=torch.float64).exp2()
    near = torch.cat(
        [torch.linspace(0, top, 20_001, dtype=torch.float64) for top in (1.5, 12, 800)]
    )
    return torch.cat([wide, near, -wide, -near, torch.tensor(SPECIAL)]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "units"),
    {
        "exp": 1.5,
        "log": 1.5,
        "erf": 1.5,
        "sin": 2.5,
        "cos": 2.5,
        "tanh": 3,
        "expm1": 2.5,
        "log1p": 2.5,
        "log2": 2.5,
        "log10": 2,
        "atan": 2.5,
        "exp2": 1.5,
        "tan": 4,
        "asin": 4,
        "acos": 4,
        "sinh": 4,
        "cosh": 4,
        "asinh": 4,
        "acosh": 4,
        "atanh": 4,
    }.items(),
)
def test_error_in_units_in_the_last_place(name, units, dtype):
    x = sweep(dtype)
    ours = getattr(x.to("weft"), name)().cpu()
    # NumPy's long double is the reference where it has the function.
    function = getattr(np, name, None)
    with np.errstate(all="ignore"):
        exact = function(x.numpy().astype(np.longdouble)) if function else x.double().erf().numpy()
        rounded = torch.from_numpy(exact.astype(x.numpy().dtype))
        ordinary = rounded.isfinite() & (rounded != 0)
        error = np.abs(ours.numpy() - exact) / np.spacing(rounded.abs().numpy())
    assert error[ordinary].max() <= units
    torch.testing.assert_close(
        ours[~ordinary], rounded[~ordinary], equal_nan=True, rtol=0, atol=torch.finfo(dtype).tiny
    )
    assert torch.equal(ours[rounded == 0].signbit(), rounded[rounded == 0].signbit())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "name",
    [
        "pow",
        "atan2",
        "maximum",
        "minimum",
        "fmax",
        "fmod",
        "remainder",
        "copysign",
        "div",
        "xlogy",
        "logaddexp",
        "ge",
        "ne",
    ],
)
def test_every_pair_of_special_values(name, dtype):
    x = torch.tensor(SPECIAL, dtype=dtype)
    check(getattr(torch, name), x[:, None], x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tails_of_every_length(dtype):
    def program(x):
        return x + x, x.sum(-1), x.amax(-1), x.amin(0), x[:, ::2] * x[:, ::2]

    for length in [*range(1, 20), 31, 32, 33, 65]:
        check(program, torch.randint(0, 9, (5, length)).to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_write_stops_at_the_end_of_its_region(dtype):
    for length in (1, 3, 7, 9, 15, 17):
        check(
            lambda x, n=length: x[:, 2 : 2 + n].fill_(1), torch.zeros(6, 40, dtype=dtype), kernels=1
        )


@pytest.mark.parametrize("source", [*DTYPES, torch.uint16, torch.uint32, torch.uint64])
def test_casts_are_exact(source):
    x = (torch.rand(37) * 120).to(source)
    targets = [*DTYPES, torch.uint16, torch.uint32, torch.uint64]
    check(lambda x: [x.to(target) for target in targets], x, kernels=1, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_round_after_each_operator(dtype):
    check(
        lambda x: ((x * 1.7 + x) / 3 - x * x) + 0.1,
        sample(999, dtype=dtype),
        kernels=1,
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_around_and_shift_out(dtype):
    info = torch.iinfo(dtype)
    x = torch.tensor([info.min, info.min + 1, 0, 1, 7, 70, info.max], dtype=dtype)
    check(lambda a, b: (a + b, a * b, a - b, -a, a.abs(), a << b, a >> b), x[:, None], x)


@pytest.mark.parametrize(
    "shape", [(3_000_001,), (3, 400_003), (100_003, 5), (2001, 67), (9, 301, 130)]
)
def test_reductions_that_are_split_among_threads(shape):
    x = torch.rand(shape)
    for dims in [None, 0, -1]:
        ours = x.to("weft").sum(dims).cpu()
        torch.testing.assert_close(ours, x.double().sum(dims).float(), rtol=2e-7, atol=0)
        check(lambda x, dims=dims: (x.argmax(dims), (x > 0.5).sum(dims)), x)


@pytest.mark.parametrize("value", [0.1, 1000.1, -3e30])
@pytest.mark.parametrize("length", [16, 24, 33, 56, 257, 4096, 100_003])
def test_the_sum_of_a_constant_is_rounded_once(length, value):
    x = torch.full((length, 24), value).to("weft")
    total = torch.tensor(value).double() * length
    for rows, dim in ((x, 0), (x.t().contiguous(), 1)):
        weft.sync()
        assert (rows.sum(dim).cpu() == total.float()).all()


@pytest.mark.parametrize("sizes", [(300, 1024), (1001, 512), (130, 2048), (515, 768)])
def test_columns_whose_rows_share_cache_sets(sizes):
    x = whole_numbers(*sizes)
    check(lambda x: (x.sum(0), x.amax(0), (x * x).sum(0)), x, rtol=0, atol=0)
    check(lambda x: x[:, 3:-2].long().sum(0), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transposed_operands_of_any_size(dtype):
    for sizes in [(5, 5), (8, 16), (16, 17), (35, 50), (3, 67, 131), (200, 9)]:
        x = sample(*sizes, dtype=dtype)
        y = sample(*x.mT.shape, dtype=dtype)
        check(lambda x: x.mT.contiguous(), x, rtol=0, atol=0)
        check(lambda x, y: y.mul_(x.mT), x, y, rtol=0, atol=0)


def test_bits_do_not_depend_on_the_number_of_threads():
    x = sample(1_000_003, dtype=torch.float64).to("weft")
    threads = torch.get_num_threads()
    totals = set()
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            totals.add(x.sin().sum().item())
    finally:
        torch.set_num_threads(threads)
    assert len(totals) == 1


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap_around(dtype):
    info = torch.iinfo(dtype)
    small = torch.arange(max(info.min, -5), 70).to(dtype)
    edges = torch.tensor([info.min, info.min + 1, info.max - 1, info.max], dtype=dtype)
    x = torch.cat([small, edges, torch.randint(info.min, info.max, (50,), dtype=dtype)])
    check(torch.pow, x[:, None], x)
    check(lambda x: 3**x, x)
    check(lambda x: x**7, x, kernels=1)
