"""Runs a function on eager and on weft, and compares everything that a program can see."""

import contextlib
import functools
import os
import subprocess
import sys
import textwrap
import types

import fork_server
import pytest
import torch
import torch_weft as weft
from torch.utils._pytree import tree_leaves, tree_map_only

# Counts of compiles must not depend on earlier runs, and tests must not fill the user's cache.
os.environ["WEFT_CACHE_DIR"] = ""
# The processes that tests start import from this folder too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), os.path.dirname(__file__)])
)

ON_GPU = os.environ.get("WEFT_TARGET") == "cuda"
ON_PJRT = os.environ.get("WEFT_TARGET") == "pjrt"
EMULATED = "WEFT_EMULATOR" in os.environ
torch.backends.cudnn.allow_tf32 = False

cpu_only = pytest.mark.skipif(ON_GPU or ON_PJRT, reason="it is about the CPU target")

ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"
#: Library calls if they are small, and always on a GPU.
PRODUCTS = {
    *(f"aten::{name}" for name in ["mm", "addmm", "addmv", "bmm", "baddbmm"]),
    *(name + end for name in ["aten::convolution", ATTENTION] for end in ["", "_backward"]),
}
ALWAYS_CALLED = PRODUCTS if ON_GPU else set()

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]


@functools.cache
def farthest_device():
    """Given several GPUs, it is not the current one, so that an operator has to find it."""
    assert torch.empty(0, device="weft").device.index == 0
    return f"weft:{torch.weft.device_count() - 1}"


def sample(*sizes, dtype=torch.float32):
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(sizes, dtype=dtype)
    return (
        torch.randint(0, 2, sizes).bool()
        if dtype == torch.bool
        else torch.randint(-50, 50, sizes).to(dtype)
    )


def from_device(values, device="weft"):
    """Integers that only a kernel can tell, so that the host cannot check them at the call."""
    return (torch.tensor(values, dtype=torch.float64).to(device) * 2 / 2).long()


def moved(tensor, device):
    """A copy with the same strides and offset, which `to` does not always keep."""
    if tensor.layout != torch.strided:
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)
    storage = tensor.untyped_storage().clone().to(device=torch.device(device))
    copy = torch.empty(0, dtype=tensor.dtype, device=device)
    copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return (copy.conj() if tensor.is_conj() else copy).requires_grad_(tensor.requires_grad)


def visible_strides(tensor):
    if tensor.numel() == 0 or tensor.layout != torch.strided:
        return []
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def assert_flag_is_true(sparse):
    """A tensor that claims to be coalesced must be so."""
    if sparse.is_coalesced() and sparse.sparse_dim() > 0:
        places = [tuple(place) for place in sparse._indices().t().tolist()]
        assert places == sorted(set(places)), "it is not coalesced"


def assert_same(actual, expected, **tolerances):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor):
            if theirs.is_sparse:
                assert_flag_is_true(ours)
                # Entries that share a place may be kept in any order, or added up.
                ours, theirs = (t.detach().cpu().coalesce() for t in (ours, theirs))
            torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, **tolerances)
            assert visible_strides(ours) == visible_strides(theirs), "the strides differ"
        else:
            assert ours == theirs or (ours != ours and theirs != theirs), f"{ours} is not {theirs}"


@contextlib.contextmanager
def counting():
    """Yields an object that holds the block's metrics once the block has ended."""
    weft.sync(wait=True)
    weft.reset_metrics()
    counts = types.SimpleNamespace()
    yield counts
    weft.sync(wait=True)
    vars(counts).update(vars(weft.metrics()))


@contextlib.contextmanager
def in_cpu_order():
    """Elsewhere, writes that collide are made in order only in deterministic mode."""
    torch.use_deterministic_algorithms(ON_GPU or ON_PJRT, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def without_size_thresholds():
    """Generates even the smallest product, convolution and attention."""
    weft._C.zero_size_thresholds(True)
    try:
        yield
    finally:
        weft._C.zero_size_thresholds(False)


def check(function, *inputs, kernels=None, calls=(), **tolerances):
    """Compares results and inputs, after one flush that makes exactly the given library calls."""
    theirs, ours = (
        tree_map_only(torch.Tensor, lambda t, device=device: moved(t, device), inputs)
        for device in ("cpu", "weft")
    )
    expected = function(*theirs)
    with counting() as counts:
        actual = function(*ours)
    assert all(t.device.type == "weft" for t in tree_leaves(actual) if isinstance(t, torch.Tensor))
    assert_same((actual, ours), (expected, theirs), **tolerances)
    # On a GPU the library does all products, which changes what can share a kernel.
    made, wanted = set(counts.library_calls), {f"aten::{name}" for name in calls}
    assert made - PRODUCTS == wanted - PRODUCTS if ON_GPU else made == wanted
    assert counts.flushes <= 1
    if kernels is not None and made == wanted:
        assert counts.kernels_launched == kernels
    return counts


def resident_mib(field="VmRSS"):
    """The memory of this process. The field VmHWM gives its peak."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def run_python(source, **options):
    """In a process of its own. With options, or a use of the environment, it starts afresh."""
    source = textwrap.dedent(source)
    if not options and "environ" not in source:
        return fork_server.run(source, timeout=120)
    return subprocess.run(
        [sys.executable, "-c", source],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )


def whole_numbers(*sizes, dtype=torch.float32):
    """Their products and sums are exact, so that every order of summation gives the same bits."""
    return torch.randint(-3, 4, sizes).to(dtype)


def with_gradients(function):
    """Returns `function`'s result, and its gradients for a seed of whole numbers."""

    def run(*inputs):
        result = function(*inputs)
        generator = torch.Generator().manual_seed(0)
        seed = torch.randint(-2, 3, result.shape, generator=generator).to(result)
        wanted = [t for t in inputs if isinstance(t, torch.Tensor) and t.requires_grad]
        return result, torch.autograd.grad(result, wanted, seed)

    return run
