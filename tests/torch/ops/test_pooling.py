"""Pooling as reductions over windows."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import check, counting, sample, whole_numbers, with_gradients


def random_pool(chooser, dilates):
    rank = chooser.choice([1, 2, 2, 3])

    def pick(*choices):
        return [chooser.choice(choices) for _ in range(chooser.choice([1, rank]))]

    options = {"kernel_size": pick(1, 2, 2, 3, 3, 5, 13), "padding": pick(0, 0, 1, 2)}
    options |= chooser.choice([{}, {"stride": pick(1, 2, 2, 3)}])
    options |= {"ceil_mode": chooser.random() < 0.4}
    if dilates:
        options |= {"dilation": pick(1, 1, 2)}
    else:
        options |= {"count_include_pad": chooser.random() < 0.5}
        options |= {"divisor_override": 4} if rank > 1 and chooser.random() < 0.2 else {}
    leading = chooser.choice([(3,), (2, 3), (1, 18)])
    x = whole_numbers(*leading, *(chooser.choice([2, 5, 8, 19, 40]) for _ in range(rank)))
    if chooser.random() < 0.4:
        x = x.movedim(-rank - 1, -1).contiguous().movedim(-1, -rank - 1)
    return rank, x, options


def accepted_pool(seed, kind):
    chooser = random.Random(seed)
    while True:
        rank, x, options = random_pool(chooser, dilates=kind == "max")
        pool = getattr(F, f"{kind}_pool{rank}d")
        try:
            pool(x, **options)
        except RuntimeError:
            continue
        return pool, x, options


@pytest.mark.parametrize("seed", range(50))
def test_max_pool_with_ties_infinities_and_nan(seed):
    pool, x, options = accepted_pool(seed, "max")
    x[torch.rand(x.shape) < 0.03] = torch.nan
    # In three dimensions with channels last, eager gives a wrong index for a window of these.
    if pool is not F.max_pool3d or x.is_contiguous():
        x[torch.rand(x.shape) < 0.4] = -torch.inf
    check(lambda x: pool(x, **options, return_indices=True), x, rtol=0, atol=0)
    check(lambda x: pool(x, **options), x, rtol=0, atol=0)
    check(with_gradients(lambda x: pool(x, **options)), x.requires_grad_(), rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(50))
def test_average_pool(seed):
    pool, x, options = accepted_pool(seed, "avg")
    check(with_gradients(lambda x: pool(x, **options)), x.requires_grad_())


def test_the_first_of_two_zeros_keeps_its_sign():
    x = torch.tensor([0.0, -0.0]).take(torch.randint(0, 2, (2, 3, 12, 40)))
    check(lambda x: F.max_pool2d(x, 3, 2, 1).signbit(), x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_types(dtype):
    x = sample(2, 3, 12, 20, dtype=dtype).requires_grad_()
    check(with_gradients(lambda x: F.max_pool2d(x, 3, 2, 1)), x)
    check(with_gradients(lambda x: F.avg_pool2d(x, 2)), x)


def test_even_adaptive_pools_are_generated():
    x = sample(2, 3, 6, 12, 20).requires_grad_()
    check(with_gradients(lambda x: F.adaptive_avg_pool3d(x, (2, 4, 5))), x)
    check(with_gradients(lambda x: F.adaptive_avg_pool2d(x[0], (4, 10))), x)


def test_a_huge_stride_is_left_to_the_library():
    pool = with_gradients(lambda x: F.avg_pool2d(x, 2, stride=2**31 - 1))
    check(pool, sample(2, 8, 6, 6).requires_grad_(), calls=["avg_pool2d", "avg_pool2d_backward"])


def test_a_pool_fuses_with_its_neighbours():
    check(lambda x: F.max_pool3d(x.relu(), 3, 2, 1) * 2 + 1, sample(2, 3, 8, 10, 40), kernels=1)


def test_indices_that_nobody_reads_are_not_computed():
    x = sample(4, 8, 16, 32, 32).to("weft")
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    with counting() as counts:
        y = F.max_pool3d(x, 3, 2, 1)
    assert counts.kernels_launched == 1
    assert torch.weft.max_memory_allocated() - before == y.nbytes


def test_max_pool3d_finds_its_shape_without_operators_or_flushes():
    pending = sample(2, 3, 9, 10, 11).to("weft") + 1
    weft.reset_metrics()
    y = F.max_pool3d(pending, [3], [2], [1], ceil_mode=True)
    assert y.shape == (2, 3, 5, 6, 6)
    # The one operator is the pool itself.
    assert (weft.metrics().ops_recorded, weft.metrics().flushes) == (1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (2, 2)},
        {"kernel_size": 0},
        {"kernel_size": 2, "stride": 0},
        {"kernel_size": 2, "padding": 2},
        {"kernel_size": 2, "dilation": 0},
        {"kernel_size": 20},
    ],
)
def test_max_pool3d_refuses_without_operators_or_flushes(options):
    x = sample(2, 3, 9, 10, 11)
    with pytest.raises(RuntimeError) as expected:
        F.max_pool3d(x, **options)
    pending = x.to("weft") + 1
    weft.reset_metrics()
    with pytest.raises(RuntimeError) as actual:
        F.max_pool3d(pending, **options)
    assert str(actual.value) == str(expected.value)
    assert (weft.metrics().ops_recorded, weft.metrics().flushes) == (0, 0)


@pytest.mark.parametrize("sizes", [(9, 12), (1, 6)])
@pytest.mark.parametrize("options", [(3, 2, 1), ((3, 5), 2, (1, 0), True, False)])
def test_the_gradient_of_overlapping_averages_with_channels_last(sizes, options):
    x = torch.randn(2, 20, *sizes).contiguous(memory_format=torch.channels_last)

    def gradient(x):
        y = F.avg_pool2d(x, *options)
        return torch.autograd.grad(y, x, y.detach())

    check(gradient, x.requires_grad_())
