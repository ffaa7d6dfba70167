"""Operators whose results' sizes depend on data, as they run by default."""

import pytest
import torch
import torch_weft as weft
from harness import DTYPES, assert_same, counting, moved, sample, whole_numbers, with_gradients


def assign(x, mask):
    x[mask] = x[mask] * 2
    return x


SELECTIONS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "rows": lambda x: x[x[:, 0] > 0],
    "columns": lambda x: x[:, x[0] > 0],
    "elements": lambda x: x[x > 0],
    "masked_select": lambda x: x.masked_select(x[0] > 0),
    "assignment": lambda x: assign(x, x[:, 1] < 0),
    "bincount": lambda x: x[:, 0].abs().long().bincount(x[:, 1], minlength=2),
    "repeat_interleave": lambda x: x.repeat_interleave(x[:, 0].abs().long(), 0),
}


def run(function, x):
    ours = moved(x, "weft")
    with counting() as counts:
        actual = function(ours)
    assert_same(actual, function(x))
    return counts


@pytest.mark.parametrize("name", SELECTIONS)
def test_it_waits_once_for_a_count_and_calls_no_library(name):
    counts = run(SELECTIONS[name], whole_numbers(3000, 5))
    assert counts.library_calls == {}
    assert counts.host_reads == 1


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_new_count_compiles_nothing(name):
    run(SELECTIONS[name], whole_numbers(3000, 40))
    assert [run(SELECTIONS[name], whole_numbers(3000, 40)).kernels_compiled for _ in range(3)] == [
        0
    ] * 3


@pytest.mark.parametrize("length", [1, 2, 1023, 1024, 1025, 5120, 300_001])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_positions_at_the_edges_of_blocks(length, share):
    run(torch.nonzero, torch.rand(length) < share)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(dtype):
    run(
        lambda x: (
            x.nonzero(),
            x.t()[x.t() != 0],
            x.unique(return_inverse=True, return_counts=True),
        ),
        sample(7, 9, dtype=dtype),
    )


def test_unique_calls_the_library_only_to_sort():
    counts = run(lambda x: x.unique(return_inverse=True, return_counts=True), whole_numbers(50, 9))
    assert (counts.library_calls, counts.host_reads) == ({"aten::sort": 1}, 1)


@pytest.mark.parametrize(
    "name", ["rows", "columns", "elements", "masked_select", "repeat_interleave"]
)
def test_gradients(name):
    run(with_gradients(SELECTIONS[name]), whole_numbers(40, 6).requires_grad_())


def test_values_for_a_mask_give_its_count():
    x, mask = torch.zeros(5, device="weft"), torch.tensor([1, 0, 1, 1, 0]).bool().to("weft")
    with weft.forbid_sync():
        x[mask] = torch.tensor([1.0, 2.0, 3.0]).to("weft")
        x[mask] = torch.tensor([7.0, 8.0]).to("weft")
    with pytest.raises(RuntimeError, match=r"selects 3 elements.*values for 2.*test_masks"):
        weft.sync(wait=True)
    assert x.tolist() == [1, 0, 2, 3, 0]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x[x[:2] > 0], IndexError, "shape of the mask"),
        (lambda x: (x - 9).bincount(), RuntimeError, "non-negative"),
        (lambda x: torch.repeat_interleave(x - 2), RuntimeError, "negative"),
        (lambda x: torch.repeat_interleave(x, output_size=5), RuntimeError, "add up to 6"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(torch.arange(4, device="weft")).cpu()
