"""What the CUDA target shares with PyTorch's own CUDA backend: kernels, memory and streams."""

import collections
import itertools
import sys

import probes
import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import (
    ATTENTION,
    EMULATED,
    assert_same,
    check,
    counting,
    run_python,
    sample,
    whole_numbers,
    with_gradients,
)
from torch.nn.attention import SDPBackend, sdpa_kernel


def test_products_and_convolutions_are_library_calls_in_the_graph():
    def layers(x, filters, bias, weight):
        return F.conv2d(x, filters, bias).relu().flatten(1) @ weight

    inputs = [whole_numbers(*s) for s in [(8, 6, 10, 10), (16, 6, 3, 3), (16,), (1024, 40)]]
    counts = check(layers, *inputs)
    assert counts.library_calls == {"aten::convolution": 1, "aten::mm": 1}
    assert counts.kernels_launched == 1


@pytest.mark.parametrize(
    ("dtype", "key_heads", "keys", "kind"),
    list(
        itertools.product(
            [torch.float32, torch.bfloat16], [4, 2], [13, 21], ["plain", "causal", "mask"]
        )
    ),
)
def test_attention_takes_the_fused_kernels(dtype, key_heads, keys, kind):
    def attend(query, key, value, mask):
        # The offsets leave the operands unaligned.
        return F.scaled_dot_product_attention(
            query[..., 1:], key[..., 1:], value, mask, is_causal=kind == "causal", enable_gqa=True
        )

    width = 16 if keys == 13 else 12
    sizes = [(2, 4, 13, width + 1), (2, key_heads, keys, width + 1), (2, key_heads, keys, width)]
    inputs = [sample(*each, dtype=dtype).requires_grad_() for each in sizes]
    mask = sample(2, 1, 1, keys, dtype=dtype) if kind == "mask" else None
    # The kernels round their probabilities to the type, each in its own way.
    loose = (
        {"rtol": 0.05, "atol": 0.05} if dtype == torch.bfloat16 else {"rtol": 1e-4, "atol": 1e-4}
    )
    counts = check(with_gradients(attend), *inputs, mask, **loose)
    assert counts.library_calls == {ATTENTION: 1, ATTENTION + "_backward": 1}


@pytest.mark.skipif(not EMULATED, reason="only the emulator counts")
@pytest.mark.parametrize(
    ("allowed", "width", "forward", "backward"),
    [
        (["CUDNN", "FLASH"], 16, "CUDNN", "CUDNN"),
        (["CUDNN"], 12, "CUDNN", "CUDNN"),
        (["CUDNN"], 136, "CUDNN", "FLASH"),
        (["FLASH", "CUDNN"], 16, "FLASH", "FLASH"),
        (["EFFICIENT"], 16, "EFFICIENT", "EFFICIENT"),
    ],
)
def test_attention_takes_the_kernel_that_the_program_prefers(allowed, width, forward, backward):
    def backend(name):
        return getattr(SDPBackend, name + "_ATTENTION")

    def calls():
        count = sys.modules["sitecustomize"].backend.count_attention_calls
        return collections.Counter(
            {n: count(backend(n).value) for n in ("CUDNN", "FLASH", "EFFICIENT")}
        )

    attend = with_gradients(
        lambda *heads: F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    )
    inputs = [sample(2, n, 9, width, dtype=torch.bfloat16).requires_grad_() for n in (4, 2, 2)]
    expected, before = attend(*inputs), calls()
    with sdpa_kernel([*map(backend, allowed)], set_priority=True), counting():
        actual = attend(*(t.detach().to("weft").requires_grad_() for t in inputs))
    # The kernels round their probabilities to the type, each in its own way.
    assert_same(actual, expected, rtol=0.05, atol=0.05)
    assert calls() - before == collections.Counter([forward, backward])


NARROW = {
    "layer_norm": lambda x, w: F.layer_norm(x, (24,), w, w),
    "batch_norm": lambda x, w: F.batch_norm(x[::2], None, None, w, w, training=True),
    "cross_entropy": lambda x, w: F.cross_entropy(x * w, torch.arange(60, device=x.device) % 24),
    "embedding": lambda x, w: (
        F.embedding(torch.arange(600, device=x.device) % 7, x, scale_grad_by_freq=True) * w
    ),
    "index_add": lambda x, w: x.index_add(
        0, torch.arange(60, device=x.device) % 7, x * w, alpha=0.3
    ),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", NARROW)
def test_what_the_cpu_leaves_to_its_library_in_16_bits_is_generated(name, dtype):
    inputs = sample(60, 24, dtype=dtype), sample(24, dtype=dtype)

    def results(**to):
        output, gradients = with_gradients(NARROW[name])(
            *(t.to(**to).detach().requires_grad_() for t in inputs)
        )
        return [t.detach().cpu().double() for t in (output, *gradients)]

    with counting() as counts:
        ours = results(device="weft")
    assert not counts.library_calls
    for result, exact in zip(ours, results(dtype=torch.float64), strict=True):
        assert (result - exact).norm() <= 2 * torch.finfo(dtype).eps * exact.norm()


def test_what_cuda_lacks_runs_on_the_host_and_is_reported():
    x = sample(6, 6, dtype=torch.int64)
    with counting() as counts:
        results = x.to("weft") @ x.to("weft"), torch.histogram(x.to("weft").float(), 4)
    assert_same(results, (x @ x, torch.histogram(x.float(), 4)))
    assert {"aten::mm on the host", "aten::histogram on the host"} <= set(counts.library_calls)


def test_moving_between_cuda_and_weft_reads_nothing_on_the_host():
    x = sample(5, 7)
    theirs = x.to("cuda")
    with counting() as counts:
        back = (theirs.t().to("weft") * 2).to("cuda", torch.float64)
        theirs.zero_()
        ours = torch.zeros(5, 14, device="weft")
        ours[:, ::2] = back.t()
    assert counts.host_reads == 0
    assert back.device == torch.device("cuda:0")
    assert_same(back, (x.t() * 2).double())
    torch.testing.assert_close(ours.cpu()[:, ::2], x * 2)
    assert "a copy to a CUDA tensor" in [sync.cause for sync in weft.metrics().syncs]


@pytest.mark.skipif(EMULATED, reason="the emulator's streams do not overlap")
def test_copies_are_in_order_on_the_programs_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late = torch.full((1000,), 3.0, device="cuda")
        back = (late.to("weft") * 2).to("cuda") + 1
        assert back.cpu().tolist() == [7.0] * 1000


@pytest.mark.skipif(not EMULATED, reason="only the emulator counts")
def test_the_programs_stream_gets_none_of_the_work_and_waits_for_copies():
    backend = sys.modules["sitecustomize"].backend
    x = sample(8, 8)
    theirs = x.to("cuda")
    stray, waits = backend.count_stray_work(), backend.count_stream_waits()
    backend.use_stream(5)
    try:
        ours = x.to("weft") + theirs.to("weft")
        theirs.copy_(ours)
        results = torch.fft.rfft(ours).cpu(), ours[ours > 0].sum().item()
    finally:
        backend.use_stream(0)
    assert backend.count_stray_work() == stray
    assert backend.count_stream_waits() == waits + 4
    assert_same(results[0], torch.fft.rfft(2 * x))
    assert_same(theirs, 2 * x)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_pinned_memory_may_be_reused_after_a_blocking_copy_or_a_wait(non_blocking):
    buffer, copies = torch.empty(2**16).pin_memory(), []
    for number in range(3):
        copies.append(buffer.fill_(number).to("weft", non_blocking=non_blocking))
        if non_blocking:
            torch.weft.synchronize()
    buffer.fill_(9)
    assert [copy.cpu().unique().item() for copy in copies] == [0, 1, 2]


@pytest.mark.skipif(not EMULATED, reason="a GPU may finish the copy in time")
def test_a_copy_that_does_not_block_reads_pinned_memory_late():
    buffer = torch.zeros(4).pin_memory()
    copy = buffer.to("weft", non_blocking=True)
    buffer.fill_(1)
    assert copy.tolist() == [1] * 4


@pytest.mark.skipif(not EMULATED, reason="it pins through the emulator")
def test_a_blocking_copy_waits_for_memory_that_only_cuda_knows_is_pinned():
    result = run_python("""
        import ctypes, sitecustomize, torch, torch_weft
        buffer = torch.zeros(4)
        sitecustomize.backend.host_register(ctypes.c_void_p(buffer.data_ptr()), buffer.nbytes)
        copy = buffer.to("weft")
        buffer.fill_(1)
        print(copy.tolist(), buffer.is_pinned())
    """)
    assert result.stdout == "[0.0, 0.0, 0.0, 0.0] True\n", result.stderr


def test_backward_through_a_cuda_tensor_names_the_import():
    assert probes.fails_without_patch("other_accelerators.explain_backward")
    assert probes.passes_with_patch("other_accelerators.explain_backward")


def test_memory_is_pytorchs():
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    x = torch.ones(2**20).to("weft")
    assert torch.weft.memory_allocated() - before == x.nbytes
    assert torch.weft.memory_reserved() >= x.nbytes
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        _huge = x[:, None] * x[:60_000]
        weft.sync(wait=True)
    assert x.sum().item() == 2**20


def test_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match=r"no device weft:99; PyTorch sees \d+ GPUs"):
        torch.ones(2, device="weft:99")


@pytest.mark.skipif(not EMULATED, reason="needs an old GPU")
def test_an_old_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("WEFT_EMULATED_CAPABILITY", "7")
    result = run_python('import torch, torch_weft; torch.ones(2, device="weft")')
    assert "Emulated GPU is an sm_70 GPU, and weft needs sm_80 or later" in result.stderr
