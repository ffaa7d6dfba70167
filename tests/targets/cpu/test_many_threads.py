"""How work is shared among more threads than the machine has."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import cpu_only, from_device, sample

pytestmark = cpu_only


@contextlib.contextmanager
def threads(count):
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def on_weft(*tensors):
    return [tensor.to("weft") for tensor in tensors]


def census_of(function, *inputs):
    """Each step's name, and whether it had tasks for all of 16 threads."""
    inputs = on_weft(*inputs)
    with threads(16):
        weft.sync(wait=True)
        weft._C.start_census()
        try:
            results = function(*inputs)
            weft.sync(wait=True)
        finally:
            rows = weft._C.stop_census()
    del results
    return [(name, any(len(tasks) >= 16 for tasks in jobs)) for name, _, jobs in rows]


def small_updates(*tensors):
    """Chains that are independent, but for one value that they all read and the last overwrites."""
    shared = tensors[0] * 2
    weft.sync()
    results = [(x.sum(0) * x).exp().sum(0) + shared[0, 0] for x in tensors[1:]]
    return [*results, shared.add_(1)]


def scattered_rows(width, *, dtype=torch.int64):
    return sample(300, width), (torch.rand(6000) ** 3 * 300).to(dtype), sample(6000, width)


SCATTERS = {
    "index_add": (lambda x, i, v: x.index_add(0, i, v), scattered_rows(40)),
    "narrow indices": (lambda x, i, v: x.index_add(0, i, v), scattered_rows(40, dtype=torch.int32)),
    "wide rows": (lambda x, i, v: x.index_add(0, i, v), scattered_rows(300)),
    "last write wins": (lambda x, i, v: x.index_copy(0, i, v), scattered_rows(40)),
    "negative indices": (
        lambda x, i, v: x.index_put((i - 300 * (i % 2),), v, accumulate=True),
        scattered_rows(40),
    ),
}
PROGRAMS = {
    **SCATTERS,
    "small steps": (small_updates, [sample(200 + n, 70) / 50 for n in range(24)]),
    "sums": (lambda x: [x.sum(), x.sum(0), x.sum(1), x.amax()], [sample(3001, 301)]),
    "partial write": (
        lambda x: torch.slice_scatter(x, x[:, 100:900] * 2, 1, 100, 900),
        [sample(700, 1001)],
    ),
    "product": (torch.mm, [sample(40, 3000), sample(3000, 50)]),
    "attention": (F.scaled_dot_product_attention, [sample(1, 2, 150, 32) for _ in range(3)]),
    "convolution": (F.conv2d, [sample(1, 130, 9, 9), sample(70, 130, 3, 3)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_bits_do_not_depend_on_the_threads(name):
    function, inputs = PROGRAMS[name]
    results = []
    for count in (1, 3, 24):
        with threads(count):
            results.append(function(*on_weft(*inputs)))
            weft.sync(wait=True)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)
    with threads(1):
        expected = function(*inputs)
    tolerance = 0 if name in SCATTERS else 1e-3
    torch.testing.assert_close(
        results[0], expected, rtol=tolerance, atol=tolerance, check_device=False
    )


@pytest.mark.parametrize("name", ["index_add", "sums", "product", "convolution"])
def test_a_step_has_tasks_for_all_threads(name):
    function, inputs = PROGRAMS[name]
    assert any(is_wide for _, is_wide in census_of(function, *inputs))


def test_small_steps_run_side_by_side():
    function, inputs = PROGRAMS["small steps"]
    rows = census_of(function, *inputs)
    assert any(is_wide for name, is_wide in rows if name.startswith("beside: "))


def test_a_bad_index_among_many_rows_is_reported():
    x, _, values = on_weft(*scattered_rows(40))
    with threads(8), pytest.raises(RuntimeError, match="index -7"):
        x.index_add(0, from_device([5] * 5999 + [-7]), values).cpu()


def test_tasks_take_no_memory_from_the_pool():
    x, y = on_weft(sample(512, 512), sample(512, 512))
    weft.sync(wait=True)
    with threads(8):
        before = torch.weft.memory_stats()["allocation.all.allocated"]
        result = (x @ y).softmax(1)
        weft.sync(wait=True)
    # Two results, and perhaps a packed factor.
    assert torch.weft.memory_stats()["allocation.all.allocated"] - before <= 3
    del result
