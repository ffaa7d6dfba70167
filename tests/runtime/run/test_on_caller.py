"""Quick work runs on the thread that waits for it."""

import contextlib
import types

import pytest
import torch
import torch_weft as weft
from harness import assert_same, counting, cpu_only, from_device
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = cpu_only


@contextlib.contextmanager
def on_caller():
    with counting():
        counts = types.SimpleNamespace()
        yield counts
        counts.runs = weft._C.runs_on_caller()


@pytest.mark.parametrize(
    ("sizes", "reduce"), [((7, 11), torch.sum), ((600, 500), torch.amax)], ids=["alone", "shared"]
)
def test_a_small_step_changes_no_thread_once_it_has_a_plan(sizes, reduce):
    x = torch.randn(sizes)
    ours = x.to("weft")
    with on_caller() as counts:
        for scale in range(5):
            assert_same(reduce((ours * scale).tanh(), 1), reduce((x * scale).tanh(), 1))
    assert counts.runs >= 4


def test_large_work_and_work_that_is_not_awaited_stay_with_the_executor():
    large, small = torch.randn(1 << 21).to("weft"), torch.randn(3).to("weft")
    large = large.expand(8 * torch.get_num_threads(), -1)
    with on_caller() as counts:
        for _ in range(3):
            (large * torch.rand(len(large), 1).to("weft")).exp().sum().item()
            small.add_(1)
            weft.sync()
            weft.sync(wait=True)
    assert counts.runs == 0


def test_a_library_call_there_sees_none_of_the_programs_modes():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    x, seen = torch.randn(4, 4), []
    ours, expected = x.to("weft"), x @ x
    with on_caller() as counts:
        for _ in range(3):
            product = ours @ ours
            with torch.autocast("cpu"), Spy():
                weft.sync(wait=True)
            assert_same(product, expected)
    assert counts.runs >= 2
    assert not seen


def test_a_failure_there_is_raised_and_loses_nothing():
    table, total = torch.arange(4.0).to("weft"), torch.zeros(1, device="weft")

    def step(index):
        return total.add_(table[from_device([index])]).item()

    with on_caller() as counts:
        assert [step(1), step(2), step(3)] == [1, 3, 6]
        with pytest.raises(IndexError, match="index 4"):
            step(4)
        assert step(1) == 7
    assert counts.runs >= 2
