"""Work runs under the settings of its call."""

import ctypes
import os

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, cpu_only, run_python, sample

pytestmark = cpu_only


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "shrink",
    [lambda x: x * 1e-10, lambda x: torch.mm(x[:, None], torch.full((1, 1), 1e-10, device="weft"))],
)
def test_denormals_are_flushed_as_at_the_call(shrink, first):
    x, results = torch.full((700_000,), 1e-30).to("weft"), {}
    try:
        for flushes in (first, not first, first):
            torch.set_flush_denormal(flushes)
            results[flushes] = shrink(x)
    finally:
        torch.set_flush_denormal(False)
    counts = {flushes: result.cpu().count_nonzero().item() for flushes, result in results.items()}
    assert counts == {False: 700_000, True: 0}


def test_a_library_call_has_the_back_end_of_its_call():
    x, weight = sample(2, 9, 8, 8), sample(3, 9, 3, 3)

    def both(x, weight):
        with torch.backends.mkldnn.flags(enabled=False):
            plain = F.conv2d(x, weight)
        return plain, F.conv2d(x, weight)

    with counting() as counts, weft.forbid_sync():
        actual = both(x.to("weft"), weight.to("weft"))
    expected = both(x, weight)
    assert counts.library_calls == {"aten::convolution": 2} and not torch.equal(*expected)
    assert all(
        torch.equal(ours.cpu(), theirs) for ours, theirs in zip(actual, expected, strict=True)
    )


def test_a_setting_cuts_no_graph_of_generated_kernels():
    x = sample(9).to("weft")
    with counting() as counts:
        y = x.sin()
        torch.set_float32_matmul_precision("highest")
        y = y.cos()
    assert counts.kernels_launched == 1


def test_a_limit_that_only_openmp_knows_of_is_kept():
    """That is what threadpoolctl sets. A library call's sum depends on its threads."""
    x, before = sample(1_000_003, dtype=torch.complex64), torch.get_num_threads()
    ours, results = x.to("weft"), {}
    set_threads = ctypes.CDLL(torch._C.__file__).omp_set_num_threads
    try:
        for threads in (1, 3):
            set_threads(threads)
            results[threads] = (x.sum().item(), ours.sum())
    finally:
        set_threads(before)
    assert results[1][0] != results[3][0]
    assert all(eager == weft_sum.item() for eager, weft_sum in results.values())


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two processors")
@pytest.mark.parametrize("binding", ["false", "true"])
def test_the_executor_is_not_tied_to_the_core_of_its_first_user(binding):
    result = run_python(
        """
        import os, pathlib, threading
        everywhere = os.sched_getaffinity(0)
        import torch, torch_weft

        def use():
            (torch.ones(1 << 22, device="weft") + 1).cpu()

        def pinned():
            os.sched_setaffinity(0, {min(everywhere)})
            use()

        thread = threading.Thread(target=pinned)
        thread.start()
        thread.join()
        use()
        tasks = pathlib.Path("/proc/self/task").iterdir()
        first = min(int(t.name) for t in tasks if (t / "comm").read_text() == "weft executor\\n")
        print(os.sched_getaffinity(first) == everywhere)
        """,
        env={**os.environ, "OMP_PROC_BIND": binding},
    )
    assert result.stdout == "True\n", result.stderr


@pytest.mark.parametrize("dtype", [torch.float16, torch.int32, torch.bool, torch.complex64])
def test_deterministic_mode_fills_new_tensors(dtype):
    def program(device):
        whole, part = (torch.empty(2, 3, dtype=dtype, device=device) for _ in range(2))
        part[0] = 0
        return whole, part

    torch.use_deterministic_algorithms(True)
    try:
        assert_same(program("weft"), program("cpu"))
    finally:
        torch.use_deterministic_algorithms(False)
