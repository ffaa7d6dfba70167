"""Convolutions as generated code, and the layouts that are chosen around them."""

import copy
import math
import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import (
    ON_GPU,
    assert_same,
    check,
    counting,
    cpu_only,
    from_device,
    sample,
    whole_numbers,
    with_gradients,
)
from torch import nn
from torch.utils._pytree import tree_leaves

EXACT = {"rtol": 0, "atol": 0}
#: Groups, and the input and output channels of each.
CHANNELS = [(1, 3, 20), (1, 1, 9), (1, 33, 17), (1, 40, 130)]
CHANNELS += [
    (2, 32, 5),
    (3, 4, 36),
    (19, 1, 1),
    (6, 1, 2),
    (3, 1, 1),
    (70, 1, 1),
    (9, 4, 4),
    (5, 8, 8),
    (7, 3, 4),
    (2, 16, 48),
]


def random_convolution(chooser):
    rank = chooser.choice([1, 2, 2, 2, 3])
    groups, inputs, outputs = chooser.choice(CHANNELS)
    pick = lambda *choices: [chooser.choice(choices) for _ in range(rank)]  # noqa: E731
    taps = pick(1, 2, 3, 3, 5) if rank < 3 else pick(1, 2, 3)
    stride, dilation = chooser.choice([(pick(1), pick(1, 2, 3)), (pick(1, 2, 2, 3), pick(1))])
    transposed = chooser.random() < 0.35
    extra = [chooser.randrange(s) if transposed else 0 for s in stride]
    options = (stride, pick(0, 1, 1, 2, 4), dilation, transposed, extra, groups)
    sizes = {1: pick(1, 50, 301), 2: pick(1, 6, 13, 20), 3: pick(2, 5, 8)}[rank]
    dtype = chooser.choice([torch.float32, torch.float32, torch.float64])
    x = whole_numbers(chooser.choice([1, 2, 5]), groups * inputs, *sizes, dtype=dtype)
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    w = whole_numbers(*shape, *taps, dtype=dtype)
    if rank > 1 and chooser.random() < 0.3:
        form = torch.channels_last if rank == 2 else torch.channels_last_3d
        x, w = x.to(memory_format=form), w.to(memory_format=form)
    return x, w, whole_numbers(groups * outputs, dtype=dtype), options


def large_convolution(chooser):
    while True:
        x, w, b, options = random_convolution(chooser)
        try:
            y = torch.convolution(x, w, b, *options)
        except RuntimeError:
            continue
        if y.numel() > 0 and (x if options[3] else y).numel() * w[0].numel() > 140_000:
            break
    return with_gradients(lambda *inputs: torch.convolution(*inputs, *options)), x, w, b


@pytest.mark.parametrize("seed", range(100))
def test_any_convolution_and_its_gradients(seed):
    convolve, *inputs = large_convolution(random.Random(seed))
    check(convolve, *(t.requires_grad_() for t in inputs), **EXACT)


@cpu_only
@pytest.mark.parametrize("seed", range(100, 160))
def test_16_bit_floats_are_rounded_once(seed):
    """Eager rounds some of its partial sums."""
    dtype = torch.float16 if seed % 5 == 0 else torch.bfloat16
    convolve, *inputs = large_convolution(random.Random(seed))
    exact = convolve(*(t.double().requires_grad_() for t in inputs))
    with counting() as counts:
        actual = convolve(*(t.to("weft", dtype).requires_grad_() for t in inputs))
    assert not counts.library_calls
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(exact), strict=True):
        assert torch.equal(ours.cpu(), theirs.to(dtype))


@cpu_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_inverted_residual_is_its_three_convolutions(dtype):
    def block(x, widen, spread, narrow):
        y = F.relu6(F.conv2d(F.relu6(F.conv2d(x, widen)), spread, padding=1, groups=96))
        return x + F.conv2d(y, narrow)

    shapes = [(1, 16, 14, 14), (96, 16, 1, 1), (96, 1, 3, 3), (16, 96, 1, 1)]
    x, *filters = (whole_numbers(*sizes, dtype=dtype).sign() for sizes in shapes)
    counts = check(block, x.to(memory_format=torch.channels_last), *filters, **EXACT)
    # Without instructions for bfloat16, the input is widened first.
    assert counts.kernels_launched in ((3,) if dtype == torch.float32 else (3, 4))


def test_one_dimension_has_eagers_strides():
    x, w = whole_numbers(16, 300, 1).mT, whole_numbers(40, 2, 1).mT
    check(with_gradients(F.conv1d), x.requires_grad_(), w.requires_grad_(), **EXACT)
    x, w = whole_numbers(4, 300, 6).mT, whole_numbers(40, 3, 6).mT
    check(with_gradients(F.conv1d), x.requires_grad_(), w.requires_grad_(), **EXACT)


def test_float16():
    inputs = [whole_numbers(*s, dtype=torch.float16) for s in [(2, 32, 9, 9), (8, 32, 3, 3), (8,)]]
    convolve = with_gradients(lambda *inputs: F.conv2d(*inputs, padding=1))
    check(convolve, *(t.requires_grad_() for t in inputs), **EXACT)


@pytest.mark.parametrize("groups", [1, 8])
def test_an_infinite_gradient_reaches_only_what_is_under_its_window(groups):
    grad, w = whole_numbers(4, 8, 25, 25), whole_numbers(8, 8 // groups, 3, 3).abs() + 1
    grad[1, 2, 4, 4] = torch.inf
    check(lambda g, w: F.conv_transpose2d(g, w, stride=2, groups=groups), grad, w, **EXACT)


def test_a_dilation_of_zero_is_refused():
    x, w = sample(2, 32, 12, 12).to("weft"), sample(32, 32, 3, 3).to("weft")
    with pytest.raises(RuntimeError, match="dilation"):
        F.conv2d(x, w, dilation=0).cpu()


def test_padding_that_dwarfs_the_image_is_not_put_in_memory():
    x, w = whole_numbers(64, 3, 8, 8), whole_numbers(64, 3, 3, 3)
    check(lambda x, w: F.conv2d(x, w, stride=10**5, padding=10**5), x, w, calls=["convolution"])


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return (self.layers(x) + x).relu()


@torch.no_grad()
@cpu_only
def test_nothing_is_converted_between_layers():
    def launches(blocks):
        model = nn.Sequential(*(Block(32) for _ in range(blocks))).double().eval()
        x = sample(2, 32, 10, 10, dtype=torch.float64)
        ours, moved = copy.deepcopy(model).to("weft"), x.to("weft")
        with counting() as counts:
            y = ours(moved)
        assert_same(y, model(x))
        assert not counts.library_calls
        return counts.kernels_launched

    # Each layer is its convolution, and one tiny kernel for the norm's scale.
    assert launches(4) - launches(2) == 2 * 2 * 2


@cpu_only
@pytest.mark.parametrize("fails", [False, True])
def test_a_head_start_converts_nothing_and_leaves_every_value_whole(fails):
    x, w = whole_numbers(1, 64, 30, 30), whole_numbers(64, 64, 3, 3)

    def network(x, w):
        kept = [x]
        for _ in range(40):
            kept.append(F.conv2d(kept[-1], w, padding=1).sign())
        return kept

    expected, x, w = network(x, w), x.to("weft"), w.to("weft")
    with counting() as counts, torch.no_grad():
        last = network(x, w)[-1]
    assert counts.flushes > 2
    # The input is turned, and so is the result.
    assert counts.kernels_launched == 40 + 2
    assert_same(last, expected[-1])
    with torch.no_grad():
        kept = network(x, w)
    # A copy in that order shares the memory, and is the last to hold it once the value is unpacked.
    copies = [y.contiguous(memory_format=torch.channels_last) for y in kept[3:]]
    weft.sync(wait=True)
    assert_same(kept[3:], expected[3:])
    for each in copies:
        each += 100
    weft.sync(wait=True)
    assert_same([y * 2 for y in kept[3:]], [y * 2 for y in expected[3:]])
    if fails:
        x[from_device([5])]
        kept[1].zero_()
        with pytest.raises(IndexError):
            kept[1].cpu()
    assert_same([kept[2].flatten() + 1, *kept], [expected[2].flatten() + 1, *expected])


@cpu_only
def test_a_pool_is_one_kernel_and_stays_turned_across_a_head_start():
    x, w = whole_numbers(1, 64, 30, 30), whole_numbers(64, 64, 3, 3)

    def network(x, w):
        for _ in range(20):
            x = F.max_pool2d(F.conv2d(x, w, padding=1).sign(), 3, 1, 1)
        return x

    expected, x, w = network(x, w), x.to("weft"), w.to("weft")
    with counting() as counts, torch.no_grad():
        actual = network(x, w)
    assert counts.flushes > 2
    assert counts.kernels_launched <= 2 * 20 + 2
    assert_same(actual, expected)


@pytest.mark.parametrize("seed", range(24))
def test_any_convolution_of_a_tiny_image(seed):
    """Most taps lie in the margins, and some rows have no other."""
    chooser = random.Random(seed)
    pick = lambda *choices: [chooser.choice(choices) for _ in range(2)]  # noqa: E731
    inputs, outputs = pick(70, 128, 200, 410)
    x = whole_numbers(chooser.choice([1, 3, 17]), inputs, *pick(3, 4, 7))
    w = whole_numbers(outputs, inputs, *pick(2, 3, 3))
    options = {"stride": pick(1, 1, 2), "padding": pick(1, 1, 4)}
    convolve = with_gradients(lambda x, w: F.conv2d(x, w, **options).relu())
    check(convolve, x.requires_grad_(), w.requires_grad_(), **EXACT)


@cpu_only
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("side", [1, 7])
def test_a_weight_that_is_not_finite_meets_the_zeros_around_an_image(value, side):
    x, w = whole_numbers(5, 256, side, side).abs() + 1, whole_numbers(200, 256, 3, 3)
    w[0, 0, 0, 0] = w[77, 5, 2, 1] = w[199, 255, 2, 2] = value
    check(lambda x, w: F.conv2d(F.pad(x, (1, 1, 1, 1)), w), x, w, **EXACT)


BETWEEN = {
    "pool": lambda y: F.max_pool2d(y, 3, 2, 1) + F.avg_pool2d(y, 2),
    "batch norm": lambda y: F.batch_norm(y, None, None, training=True),
    "group norm": lambda y: F.group_norm(y, 4),
    "gate": lambda y: y * y.mean((2, 3), keepdim=True).sigmoid(),
    "softmax": lambda y: y.softmax(1) + y.softmax(3) + y.cumsum(2),
    "cat": lambda y: torch.cat([y[:, 3:], y[:, :3].relu()], 1),
    "long cat": lambda y: torch.cat(y.chunk(8, 1)[::-1], 1),
    "shuffle": lambda y: y.view(3, 4, 4, 8, 12).transpose(1, 2).reshape(y.shape),
    "tokens": lambda y: F.layer_norm(y.flatten(2).mT, (16,)).mT.reshape(y.shape),
    "odd reshape": lambda y: y.reshape(-1, 9).softmax(1).reshape(y.shape),
    "write": lambda y: y.clone().index_fill_(2, torch.tensor([1, 5]).to(y.device), 2.0),
    "slice write": lambda y: torch.slice_scatter(y, y[:, 4:8] * 2, 1, 0, 4),
    "gather": lambda y: y[:, :, torch.tensor([7, 0, 0, 3]).to(y.device)].flip(3),
    "pad": lambda y: F.pad(y, (1, 2, 0, 1), "circular") + F.pad(y, (2, 1, 1, 0)),
    "transpose": lambda y: y.mT[..., :8, :] + y[..., :8],
}


@pytest.mark.parametrize("name", BETWEEN)
def test_layouts_pass_through(name):
    def network(x, first, second):
        return F.conv2d(BETWEEN[name](F.conv2d(x, first, padding=1)), second, padding=1)

    shapes = [(3, 5, 8, 12), (16, 5, 3, 3), (20, 16, 3, 3)]
    inputs = [sample(*s, dtype=torch.float64) / math.sqrt(s[1]) for s in shapes]
    check(with_gradients(network), *(t.requires_grad_() for t in inputs))


def test_a_failure_between_convolutions_keeps_earlier_writes():
    x, w = whole_numbers(2, 32, 12, 12), whole_numbers(8, 32, 3, 3)
    before, after = (torch.ones(2, 8, 10, 10).to("weft") for _ in range(2))
    y = F.conv2d(x.to("weft"), w.to("weft"))
    before += y
    y[from_device([5])]
    after += y
    with pytest.raises(IndexError, match="index 5"):
        after.cpu()
    assert torch.equal(before.cpu(), F.conv2d(x, w) + 1)
    assert torch.equal(after.cpu(), torch.ones(2, 8, 10, 10))


def test_a_step_with_a_dilation_leaves_the_inputs_gradient_to_the_library():
    inputs = [whole_numbers(*s).requires_grad_() for s in [(2, 8, 30, 30), (8, 8, 3, 3)]]
    convolve = with_gradients(lambda x, w: F.conv2d(x, w, stride=2, dilation=2))
    check(convolve, *inputs, calls=["convolution_backward"], **EXACT)


@pytest.mark.parametrize("seed", range(16))
def test_the_phases_of_a_transposed_convolution_share_a_product(seed):
    chooser = random.Random(seed)
    rank = chooser.choice([1, 2, 2, 3])
    stride = [2, *(chooser.choice([1, 2, 3]) for _ in range(rank - 1))]
    outputs = chooser.choice([3, 5, 40])
    taps = [step * chooser.choice([1, 2, 3] if outputs < 32 else [1]) for step in stride]
    padding = [chooser.randint(0, count) for count in taps]
    extra = [chooser.randrange(step) for step in stride]
    x = whole_numbers(2, 24, *[{1: 700, 2: 27, 3: 9}[rank]] * rank)

    def spread(x, w):
        return torch.convolution(x, w, None, stride, padding, [1] * rank, True, extra, 1)

    counts = check(spread, x, whole_numbers(24, outputs, *taps), **EXACT)
    # At most: turning the input, the product, interleaving, and turning the result.
    assert ON_GPU or counts.kernels_launched <= 4


@pytest.mark.parametrize("groups, channels", [(1, 3), (1, 40), (48, 48)])
@pytest.mark.parametrize("value", [0, 2])
@pytest.mark.parametrize(
    "widths", [(0, 1, 0, 1), (5, 0), (-1, 2, 4, -2), (1, 1, 1, 1, 0, 0, 1, 0)], ids=str
)
def test_a_convolution_of_a_padded_image(groups, channels, value, widths):
    def network(x, w):
        padded = F.pad(x, widths, value=value)
        x[0, 0] = 7
        return F.conv2d(padded, w, None, 2, 1, 1, groups), F.conv2d(
            F.pad(x, widths, value=value), w, groups=groups
        )

    x, w = whole_numbers(2, channels, 40, 41), whole_numbers(48, channels // groups, 3, 3)
    check(network, x, w, **EXACT)
    check(network, x.contiguous(memory_format=torch.channels_last), w, **EXACT)


@cpu_only
def test_zeros_around_an_image_cost_no_kernel():
    def network(x, w, pad):
        return F.conv2d(pad(F.conv2d(x, w).relu()), w)

    inputs = whole_numbers(1, 40, 20, 20), whole_numbers(40, 40, 3, 3)
    plain = check(network, *inputs, torch.clone, **EXACT)
    check(network, *inputs, nn.ZeroPad2d((0, 1, 0, 1)), kernels=plain.kernels_launched, **EXACT)


@cpu_only
@pytest.mark.parametrize(
    ("image", "weight", "options", "calls"),
    [
        (
            (2, 68, 22, 6),
            (4, 17, 5, 3),
            {"stride": 2, "dilation": 2, "groups": 4},
            ["convolution_backward"],
        ),
        ((2, 1, 15, 2), (5, 1, 5, 2), {"stride": 2}, []),
        ((2, 8, 1, 2), (5, 8, 1, 2), {"stride": 3, "padding": (0, 1)}, []),
    ],
)
def test_small_bfloat16_convolutions_that_the_library_gets_wrong_with_amx(
    image, weight, options, calls
):
    def convolve(x, w):
        if x.is_cpu:
            x, w = x.float(), w.float()
        return F.conv2d(x, w, **options).bfloat16()

    inputs = (whole_numbers(*s, dtype=torch.bfloat16).requires_grad_() for s in (image, weight))
    check(with_gradients(convolve), *inputs, calls=calls, rtol=0, atol=0)


@cpu_only
def test_a_strided_and_dilated_transposed_convolution_of_bfloat16_is_done_in_float32():
    def convolve(*operands):
        operands = [t.float() if t.is_cpu else t for t in operands]
        return F.conv_transpose2d(*operands, stride=2, dilation=2, groups=4).bfloat16()

    sizes = (2, 4, 7, 1), (4, 17, 5, 3), (68,)
    inputs = (whole_numbers(*s, dtype=torch.bfloat16).requires_grad_() for s in sizes)
    check(with_gradients(convolve), *inputs, calls=["convolution"], rtol=0, atol=0)
