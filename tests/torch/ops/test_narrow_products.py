"""Products with 8-bit and 4-bit factors."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import ON_GPU, check, counting, cpu_only, whole_numbers

EXACT = {"rtol": 0, "atol": 0}
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def codes(*sizes, low=-128, high=127):
    dtype = torch.uint8 if low >= 0 else torch.int8
    return torch.randint(low, high + 1, sizes).to(dtype)


def grouped(q, scale, zero):
    """As torchao spells it."""
    groups = q.view(*scale.shape, -1).to(scale.dtype)
    return ((groups - zero[..., None].to(scale.dtype)) * scale[..., None]).view(q.shape)


def unpacked(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def by_group(columns, depth, size, dtype, **bounds):
    sizes = (columns, depth // size)
    return (
        grouped,
        codes(columns, depth, **bounds),
        torch.randn(sizes).to(dtype),
        codes(*sizes, **bounds),
    )


#: Each gives a formula for a weight over columns and depth, and then its operands.
WEIGHTS = {
    "cast": lambda n, k, t: (lambda q: q.to(t), codes(n, k)),
    "by row": lambda n, k, t: (lambda q, s: s * q.to(t), codes(n, k), torch.randn(n, 1).to(t)),
    "by tensor": lambda n, k, t: (lambda q: (q.to(t) - 3) / 7, codes(n, k, low=0, high=255)),
    "by group": lambda n, k, t: by_group(n, k, 32, t),
    "long groups": lambda n, k, t: by_group(n, k, k // 2, t, low=0, high=255),
    "signed nibbles": lambda n, k, t: by_group(n, k, 32, t, low=-8, high=7),
    "high nibbles": lambda n, k, t: by_group(n, k, 16, t, low=240, high=255),
    "transposed": lambda n, k, t: (
        lambda q, s, b: (q.view(-1, 32, n).to(t) * s + b).view(k, n).t(),
        codes(k, n, low=0, high=15),
        *torch.randn(2, k // 32, 1, n).to(t),
    ),
    "integer zero": lambda n, k, t: (
        lambda q, z, s: ((q.int() - z.int()).float() * s).to(t),
        codes(n, k),
        codes(n, 1),
        torch.randn(n, 1),
    ),
    "packed": lambda n, k, t: (
        lambda p, s, z: grouped(unpacked(p), s, z),
        codes(n, k // 2, low=0, high=255),
        torch.randn(n, k // 64).to(t),
        codes(n, k // 64, low=0, high=15),
    ),
    **{
        str(narrow): lambda n, k, t, narrow=narrow: (
            lambda q, s: (q.float() * s).to(t),
            (torch.randn(n, k) * 4).to(narrow),
            torch.rand(n, 1),
        )
        for narrow in FLOAT8
    },
}


def peak_of(function):
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    result = function().cpu()
    return result, torch.weft.max_memory_allocated() - before


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_each_weight_has_eagers_bits(kind, dtype):
    """Rows that pick single weights show them. The runs see the plain, new and kept forms."""
    columns, depth = 150, 1664
    formula, *operands = WEIGHTS[kind](columns, depth, dtype)
    weight = formula(*operands)
    ours = [operand.to("weft") for operand in operands]
    for rows in (1, 3, 40, 2):
        x = F.one_hot(torch.randint(depth, (rows,)), depth).to(dtype)
        with counting() as counts:
            y = F.linear(x.to("weft"), formula(*ours))
        assert torch.equal(y.cpu(), F.linear(x, weight))
        assert ON_GPU or not counts.library_calls
    for kept, operand in zip(ours, operands, strict=True):
        assert torch.equal(kept.cpu().view(torch.uint8), operand.view(torch.uint8))


@pytest.mark.parametrize("scale", [2.0**-120, 2.0**100, 2.0**120, torch.inf])
def test_nibbles_with_extreme_scales(scale):
    q, scales = codes(640, 64, low=1, high=15), torch.full((640, 1), scale, dtype=torch.bfloat16)
    x = torch.ones(2, 64, dtype=torch.bfloat16) / 1024 if scale > 1 else torch.eye(64).bfloat16()
    expected = F.linear(x.double(), (q.bfloat16() * scales).double()).bfloat16()
    x, q, scales = (t.to("weft") for t in (x, q, scales))
    for _ in range(3):
        y = F.linear(x, q.bfloat16() * scales)
        assert torch.equal(y.cpu(), expected)


@cpu_only
@pytest.mark.parametrize("rows", [1, 4, 50])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_float_weight_is_never_stored(kind, rows):
    formula, *operands = WEIGHTS[kind](1024, 2048, torch.bfloat16)
    x = torch.randn(rows, 2048).bfloat16()
    weight = formula(*operands)
    x, *ours = (t.to("weft") for t in (x, *operands))
    results, peaks = zip(
        *(peak_of(lambda: F.linear(x, formula(*ours))) for _ in range(3)), strict=True
    )
    assert peaks[0] < weight.nbytes
    assert peaks[2] < weight.nbytes / 4
    assert all(torch.equal(result, results[0]) for result in results)
    exact = F.linear(x.cpu().double(), weight.double())
    torch.testing.assert_close(results[0].double(), exact, rtol=2**-8, atol=exact.std() * 1e-5)


@cpu_only
@pytest.mark.parametrize(("high", "share"), [(7, 0.5), (8, 1)])
def test_values_that_fit_four_bits_take_four(high, share):
    q, x = codes(1024, 960, low=-8, high=7), whole_numbers(2, 960)
    q[-1, -1] = high
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    ours = q.to("weft")
    for _ in range(3):
        y = F.linear(x.to("weft"), ours.float())
        assert torch.equal(y.cpu(), F.linear(x, q.float()))
    assert torch.weft.memory_allocated() - before == pytest.approx(q.nbytes * share, rel=0.1)


@cpu_only
def test_nibbles_are_unpacked_once_for_each_value():
    x = whole_numbers(2, 512)
    operands = {"packed": codes(128, 256, low=0, high=255), "scale": whole_numbers(128, 1)}
    ours = {name: t.to("weft") for name, t in operands.items()}

    def product(x, mask, packed, scale):
        return F.linear(x, torch.cat([packed & mask, packed >> 4], 1).float() * scale)

    def kernels(mask=15):
        with counting() as counts:
            y = product(x.to("weft"), mask, **ours)
        assert torch.equal(y.cpu(), product(x, mask, **operands))
        return counts.kernels_launched

    assert [kernels() for _ in range(4)] == [3, 3, 1, 1]
    assert kernels(mask=7) == 3
    for name in operands:
        operands[name] += 1
        ours[name] += 1
        assert [kernels() for _ in range(5)][::4] == [3, 1]


@pytest.mark.parametrize(
    "formula",
    [
        lambda q, s: q.float() * s.view(1, -1),
        lambda q, s: s / (q.float() + 0.5),
        lambda q, s: s - q.float(),
        lambda q, s: (q * 3).float(),
        lambda q, s: (q.short() * 999).float(),
        lambda q, s: (q.int() * 999).half().float(),
        lambda q, s: (q.float() * s).bfloat16().half().float(),
        lambda q, s: (q.float() * s).int().float(),
        lambda q, s: (q.double() * s / 3).float(),
        lambda q, s: (q.float() / s + s) * s - s,
        lambda q, s: q.view(torch.uint8).float(),
        lambda q, s: q.to(torch.uint8).float(),
        lambda q, s: q.bool().float(),
        lambda q, s: q.float().flip(1) * s,
        lambda q, s: (q.float().view(128, 64, 2) * s.view(2, 64, 1)[0]).view(128, 128),
    ],
)
def test_other_formulas_keep_their_values(formula):
    q, s = codes(128, 128, low=-50, high=50), torch.rand(128, 1) + 1
    x = F.one_hot(torch.randint(128, (9,)), 128).float()
    check(lambda x, q, s: F.linear(x, formula(q, s)), x, q, s, **EXACT)


@pytest.mark.parametrize("rows", [1, 9])
def test_an_odd_depth_and_a_strided_batch(rows):
    x, q = whole_numbers(2, 1001, rows, dtype=torch.bfloat16).mT, codes(2, 77, 1001, low=-1, high=1)
    ours = q.to("weft")
    for _ in range(3):
        y = x.to("weft") @ (ours.bfloat16() * 2).mT
        assert torch.equal(y.cpu(), (x.float() @ (q.float() * 2).mT).bfloat16())


@pytest.mark.parametrize("narrow", FLOAT8)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_every_8_bit_float_is_widened(narrow, dtype):
    every = torch.arange(256, dtype=torch.uint8).view(narrow).view(16, 16)
    check(lambda q: q.t()[1:].to(dtype), every, kernels=1, **EXACT)
    check(lambda q: q.to(dtype), every, kernels=1, **EXACT)


@cpu_only
@pytest.mark.parametrize("seed", range(40))
def test_integer_products(seed):
    chooser = random.Random(seed)
    m = n = k = 1
    while not 20_000 < m * n * k < 10_000_000:
        m, n, k = (chooser.choice([1, 2, 5, 7, 16, 33, 70, 200, 518, 3001]) for _ in range(3))
    lows = [chooser.choice([0, -128, -128]) for _ in range(2)]
    left, right = (
        codes(b, a, low=low, high=low + 255).t()
        if chooser.random() < 0.5
        else codes(a, b, low=low, high=low + 255)
        for (a, b), low in zip([(m, k), (k, n)], lows, strict=True)
    )
    expected = (left.double() @ right.double()).int()
    a, b = left.to("weft"), right.to("weft")
    with counting() as counts:
        for _ in range(3):
            assert torch.equal((a.int() @ b.int()).cpu(), expected)
            if right.dtype == torch.int8:
                assert torch.equal(torch._int_mm(a, b).cpu(), expected)
    assert not counts.library_calls
    assert torch.equal(b.cpu(), right)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 7, 5), (16, 64, 8), (40, 9, 64)])
def test_small_and_uneven_products_of_bytes(sizes):
    rows, depth, columns = sizes
    check(torch._int_mm, codes(rows, depth), codes(columns, depth).t())


@cpu_only
def test_integer_sums_wrap_around():
    a = torch.full((2, 140_000), -128, dtype=torch.int8)
    check(lambda a: a.int() @ a.t().int(), a)
    check(lambda a: (a.int() * 3) @ a.t().int(), a, calls=["mm"])


@cpu_only
def test_quantising_and_rescaling_are_fused_around_the_product():
    def layer(x, w, scales, bias):
        scale = x.abs().amax(1, keepdim=True) / 127
        return torch._int_mm((x / scale).round().to(torch.int8), w.t()) * scale * scales + bias

    check(layer, torch.randn(50, 256), codes(96, 256), torch.rand(96), torch.rand(96), kernels=2)


@cpu_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("columns", [80, 128, 176])
def test_pytorchs_own_operators(dtype, rows, columns):
    x, halves = whole_numbers(rows, 512, dtype=dtype), whole_numbers(4, columns, 2, dtype=dtype) / 2
    scales = halves[0, :, 0].contiguous()
    check(torch._weight_int8pack_mm, x, codes(columns, 512, low=-20, high=20), scales, **EXACT)
    nibbles = codes(columns, 512, low=0, high=15).int()
    packed = torch._convert_weight_to_int4pack_for_cpu(nibbles, 1)
    assert torch.equal(
        torch._convert_weight_to_int4pack_for_cpu(nibbles.to("weft"), 1).cpu(), packed
    )
    is_known = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    calls = [] if is_known else ["_weight_int4pack_mm_for_cpu"]
    check(torch._weight_int4pack_mm_for_cpu, x, packed, 128, halves, calls=calls, **EXACT)


@cpu_only
def test_a_head_start_does_not_store_a_weight():
    formula, *operands = WEIGHTS["signed nibbles"](1024, 1024, torch.bfloat16)
    ours = [operand.to("weft") for operand in operands]

    def decode():
        x = torch.zeros(1, 1024, dtype=torch.bfloat16, device="weft")
        with torch.no_grad():
            for _ in range(60):
                x = F.linear(x, formula(*ours)) + 0
        return x

    peak_of(decode)
    with counting() as counts:
        _, peak = peak_of(decode)
    assert counts.flushes > 3
    assert peak < 1024 * 1024
