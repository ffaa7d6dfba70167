"""Each way in which a kernel is laid over threads, against eager."""

import ctypes
import pathlib
import re

import pytest
import torch
import torch.nn.functional as F
from harness import DTYPES, check, counting, in_cpu_order, run_python, sample, whole_numbers

#: One thread, part of a warp, a warp, a block, and several blocks to a row; each with a tail.
ROWS = [(700, 5), (37, 19), (33, 130), (9, 1030), (3, 9001), (1, 300_007), (2, 70_001)]
COLUMNS = [(5, 701), (70, 37), (300, 6), (9001, 5), (2100, 130)]


@pytest.mark.parametrize(("sizes", "dim"), [*((s, 1) for s in ROWS), *((s, 0) for s in COLUMNS)])
def test_reductions(sizes, dim):
    x = whole_numbers(*sizes)
    check(lambda x: ((x * 2).sum(dim), x.amax(dim), (x == 3).any(dim)), x)
    check(lambda x: x.argmin(dim), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_split_reduction_in_each_type(dtype):
    check(lambda x: (x.amax(), x.sum()), whole_numbers(40_003, dtype=dtype), kernels=1)


def test_a_nan_reaches_the_total_from_any_thread():
    x = sample(12, 20_000)
    x[
        torch.arange(11), torch.tensor([0, 3, 4, 127, 128, 1023, 1024, 8191, 8192, 19_996, 19_999])
    ] = torch.nan
    check(lambda x: (x.amax(1), x.amin(1)), x, kernels=1)


def test_a_reduction_over_loops_that_do_not_merge():
    check(lambda x: x[:, :, 1:, 2:].sum((0, 2, 3)), whole_numbers(9, 3, 70, 45), kernels=1)


@pytest.mark.parametrize(
    ("sizes", "dim"), [*((s, 1) for s in ROWS[:5]), ((2, 40_001), 1), ((70, 37), 0)]
)
def test_several_passes(sizes, dim):
    """The longest rows spill to the GPU's memory, and the others to shared memory."""
    check(lambda x: x.tanh().softmax(dim), sample(*sizes), kernels=1)


@pytest.mark.parametrize(("sizes", "dim"), [*((s, 1) for s in ROWS[:5]), ((70, 37), 0)])
def test_scans(sizes, dim):
    check(lambda x: (x + 1).cumsum(dim), whole_numbers(*sizes), kernels=1)


def test_one_long_scan_is_left_to_the_library():
    check(lambda x: x.cumsum(0), whole_numbers(40_000), calls=["cumsum"])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64])
def test_any_alignment_and_length_share_one_kernel(dtype):
    x = whole_numbers(3000, dtype=dtype)
    check(lambda x: x[8:1032] * 3, x)
    for start, end in [(0, 1024), (1, 1025), (2, 9), (3, 2999), (16, 2050)]:
        assert check(lambda x, s=start, e=end: x[s:e] * 3, x, kernels=1).kernels_compiled == 0


def test_transposes_and_broadcasts():
    check(lambda a, b, c: a + b.t() * c, sample(67, 130), sample(130, 67), sample(67, 1), kernels=1)
    check(lambda x: x.permute(2, 0, 3, 1).contiguous(), sample(5, 33, 6, 41), kernels=1)


def test_a_total_replaces_an_operand_that_the_next_pass_needs():
    def shift(x, running):
        running += x.sum(1, keepdim=True)
        return x - running

    check(shift, whole_numbers(6, 3000), whole_numbers(6, 1), kernels=1)


def test_a_partial_write_that_starts_from_a_copy():
    def smooth(x):
        x[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 2:]
        return x

    check(smooth, sample(41, 131))
    check(smooth, sample(41, 131, dtype=torch.int8))


@pytest.mark.parametrize("dtype", DTYPES)
def test_colliding_updates_all_count(dtype):
    index = torch.randint(0, 7, (60, 3))
    x, source = whole_numbers(7, 3, dtype=dtype), whole_numbers(60, 3, dtype=dtype)
    check(lambda x, i, s: x.scatter_add(0, i, s), x, index, source)
    check(lambda x, i, s: x.scatter_reduce(0, i, s, "amax"), x, index, source)
    check(lambda x, i, s: x.index_add(0, i[:, 0], s), x, index, source)


def test_deterministic_mode_keeps_the_order_of_the_cpu_and_compiles_nothing():
    def collide(x, index, source):
        return x.index_add(0, index, source), x.index_copy(0, index, source)

    inputs = sample(5, 9), torch.randint(0, 5, (3000,)), sample(3000, 9)
    with counting():
        _kept = collide(*(t.to("weft") for t in inputs))
    with in_cpu_order():
        assert check(collide, *inputs, rtol=0, atol=0).kernels_compiled == 0


def test_pooling_takes_its_parameters_by_value():
    x = sample(2, 3, 13, 16, 19)
    check(lambda x: F.max_pool3d(x, 3, 3, 1), x, kernels=1)
    other = check(lambda x: F.max_pool3d(x, 3, 5, 1), sample(3, 5, 21, 26, 31), kernels=1)
    assert other.kernels_compiled == 0
    check(lambda x: F.max_pool3d(x, 3, 2, 1, return_indices=True), x)


def test_indices_past_32_bits():
    x = torch.zeros(9, 2**28, dtype=torch.uint8)
    x[:, :8] = torch.arange(72).view(9, 8)
    ours = x.to("weft")[:, :8]
    assert torch.equal((ours + 1).cpu(), x[:, :8] + 1)
    assert torch.equal(ours.amax(0).cpu(), x[:, :8].amax(0))


def assembly_of(source):
    """The real compiler's PTX, whichever one weft has been given."""
    folder = pathlib.Path(torch.__file__).parents[1] / "nvidia"
    files = sorted(folder.glob("*/lib/libnvrtc.so.*"))
    if not files:
        pytest.skip("NVRTC does not lie beside PyTorch")
    ctypes.CDLL(next(files[-1].parent.glob("libnvrtc-builtins.so.*")))
    nvrtc, program, size = ctypes.CDLL(files[-1]), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    options = (ctypes.c_char_p * 3)(
        b"--gpu-architecture=compute_80", b"--fmad=false", b"--no-cache"
    )
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == 0
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetPTX(program, text)
    return text.value.decode()


def test_a_kernel_moves_16_bytes_at_a_time_and_stays_in_registers():
    result = run_python("""
        import os
        os.environ["WEFT_DEBUG"] = "3"
        import torch, torch_weft
        x = torch.randn(64, 100).to("weft")
        (x - x.mean(1, keepdim=True)).cpu()
    """)
    source = re.search(r"using Index = int;.*\(w, blockIdx.x\); }", result.stderr, re.DOTALL)
    assembly = assembly_of(source[0])
    for instruction in ("ld.global.v4.f32", "st.global.v4.f32", "shfl.sync.bfly", "bar.sync"):
        assert instruction in assembly
    assert ".local" not in assembly
    assert "div.s64" not in assembly
