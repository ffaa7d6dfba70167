"""Sliding tiles, and the epilogues that a microkernel applies to the sums in its registers."""

import random

import pytest
import torch
import torch.nn.functional as F
from harness import check, cpu_only, run_python, whole_numbers, with_gradients

pytestmark = cpu_only
EXACT = {"rtol": 0, "atol": 0}


def in_place(y, column, row, whole):
    return whole.mul_(2).add_(y)


#: Each takes sums with their columns last, and numbers for each column, each row and each sum.
EPILOGUES = {
    "none": lambda y, column, row, whole: y,
    "affine": lambda y, column, row, whole: (y * column + column).clamp(-20, 30),
    "residual": lambda y, column, row, whole: (y + whole).relu(),
    "in place": in_place,
    "by row": lambda y, column, row, whole: torch.where(row > 0, y * row, column),
    "sums too": lambda y, column, row, whole: (y, y.abs() - whole),
    "two types": lambda y, column, row, whole: (y > column, (y - row).int()),
    "mirrored": lambda y, column, row, whole: y + whole.flip(-1),
    "long": lambda y, column, row, whole: y.remainder(7) + column,
}


def check_with_epilogue(name, product, *factors):
    sizes, dtype = product(*(t.double() for t in factors)).shape, factors[0].dtype

    def program(column, row, whole, *factors):
        # Eager rounds some partial sums of 16-bit floats.
        y = product(*(t.double() for t in factors)).to(dtype) if whole.is_cpu else product(*factors)
        results = EPILOGUES[name](y.contiguous(), column, row, whole)
        return [t.contiguous() for t in (results if isinstance(results, tuple) else [results])]

    others = (whole_numbers(*s, dtype=dtype) for s in [sizes[-1:], (*sizes[:-1], 1), sizes])
    return check(program, *others, *factors, **EXACT)


def channels_last_convolution(*options):
    return lambda x, w: torch.convolution(x.movedim(-1, 1), w, None, *options).movedim(1, -1)


def type_for(seed):
    return [torch.float32, torch.bfloat16, torch.float32, torch.float64, torch.float16][seed % 5]


@pytest.mark.parametrize("seed", range(45))
def test_depthwise_convolutions_with_any_epilogue(seed):
    chooser = random.Random(seed)
    rank = chooser.choice([1, 2, 2, 3])
    pick = lambda *choices: [chooser.choice(choices) for _ in range(rank)]  # noqa: E731
    channels = chooser.choice([16, 24, 36, 96, 1072] if rank < 3 else [16, 40])
    taps = pick(2, 3, 3, 5, 7) if rank < 3 else pick(2, 3)
    dilation = [*pick(1, 2)[1:], 1]
    sizes = {1: pick(900, 2501), 2: pick(14, 23, 31), 3: pick(9, 12)}[rank]
    options = pick(1, 1, 2), pick(0, 1, 1, 4), dilation, False, [0] * rank, channels
    x = whole_numbers(40 if channels < 96 else 2, *sizes, channels, dtype=type_for(seed))
    w = whole_numbers(channels, 1, *taps, dtype=x.dtype)
    check_with_epilogue(list(EPILOGUES)[seed % 9], channels_last_convolution(*options), x, w)


@pytest.mark.parametrize("seed", range(45))
def test_shallow_products_with_any_epilogue(seed):
    """The rows end in a partial tile, which may lie in the padding."""
    chooser = random.Random(seed)
    columns, dtype = chooser.choice([16, 32, 96, 128, 160]), type_for(seed)
    if seed % 2 == 0:
        depth = chooser.choice([9, 16, 130, 250])
        product, sizes = F.linear, [(chooser.randint(97, 700), depth), (columns, depth)]
    else:
        product = channels_last_convolution([1], [chooser.choice([2, 9])], [1], False, [0], 1)
        sizes = [(1, chooser.randint(97, 400), 48), (columns, 48, chooser.choice([3, 5]))]
    factors = (whole_numbers(*s, dtype=dtype) for s in sizes)
    check_with_epilogue(list(EPILOGUES)[seed % 9], product, *factors)


@pytest.mark.parametrize("depth", [40, 250])
@pytest.mark.parametrize("name", EPILOGUES)
def test_few_rows_with_any_epilogue(name, depth):
    """A weight that stays is packed, and then streams past all the rows."""
    w = whole_numbers(128, depth)
    kept = {"cpu": w.double(), "weft": w.to("weft")}
    for rows in [*range(5, 13), 31, 37]:
        x = whole_numbers(rows, depth)
        check_with_epilogue(name, lambda x: F.linear(x, kept[x.device.type]), x)


@pytest.mark.parametrize("step", [1, 2])
def test_a_sliding_tile_spreads_no_nan_and_has_gradients(step):
    x, w = whole_numbers(9, 32, 19, 17), whole_numbers(32, 1, 3, 3).abs() + 1
    x[0, 1, 0, 16], x[1, 2, 5, 0], x[2, 31, 18, 16] = torch.nan, torch.inf, torch.nan
    convolve = with_gradients(lambda x, w: F.conv2d(x, w, None, step, 1, 1, 32))
    check(convolve, x.requires_grad_(), w, **EXACT)


def test_each_layer_is_one_microkernel_for_any_image():
    done = run_python(
        """
        import os, tempfile
        with tempfile.TemporaryDirectory() as os.environ["WEFT_CACHE_DIR"]:
            import torch, torch.nn.functional as F, torch_weft as weft
            widen, spread = torch.ones(64, 16, 1, 1).to("weft"), torch.ones(64, 1, 3, 3).to("weft")
            for side in (20, 33, 57):
                x = torch.ones(1, 16, side, side).to(memory_format=torch.channels_last).to("weft")
                y = F.conv2d(F.conv2d(x, widen).relu(), spread, padding=1, groups=64).relu()
                assert y.cpu().max() == 16 * 9
            print(weft.metrics().kernels_compiled)
            print(*weft.metrics().compiles, sep="\\n")
        """
    )
    assert done.stdout.split()[0] == "2", done.stdout
    assert done.stdout.count("with this epilogue") == 2
    assert "sliding 3 taps by 1" in done.stdout
