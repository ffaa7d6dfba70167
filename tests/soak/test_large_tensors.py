"""Tensors of more than 2^31 elements. It needs about 10 GiB."""

import pytest
import torch
import torch.nn.functional as F
from harness import counting

ROWS, COLUMNS = (1 << 15) + 3, 1 << 16
COUNT = ROWS * COLUMNS
PEAK = COUNT - 70_000


@pytest.fixture(scope="module")
def both():
    host = (torch.arange(ROWS) % 101).byte()[:, None] + (torch.arange(COLUMNS) % 97).byte()
    host.view(-1)[PEAK] = 255
    return host, host.to("weft")


def places(x):
    return torch.tensor([0, PEAK, 1 << 31, -1], device=x.device)


def overwritten(x):
    y = x.clone()
    y.view(-1)[places(x)[1:]] = 7
    y[-2, 5:] += 1
    return y


PROGRAMS = {
    "pointwise": lambda x: x * 3 + 1,
    "comparison": lambda x: x > 150,
    "broadcast": lambda x: x - x[-1],
    "sum": lambda x: x.sum(dtype=torch.uint8),
    "count": lambda x: x.count_nonzero(),
    "rows and columns": lambda x: torch.cat([x.amax(0), x.amin(1)]),
    "argmax": lambda x: x.argmax(),
    "any": lambda x: (x == 255).any(),
    "slices": lambda x: torch.cat([x.view(-1)[-99:], x[:, -1], x.view(-1)[:: 1 << 31]]) + 1,
    "transpose": lambda x: (x.t() + 1)[-9:].contiguous(),
    "flip": lambda x: x.view(-1).flip(0),
    "index": lambda x: x.view(-1)[places(x)],
    "index rows": lambda x: x[torch.arange(ROWS, device=x.device).flip(0)],
    "gather": lambda x: x.view(-1).gather(0, places(x)[:3]),
    "writes": overwritten,
    "cat": lambda x: torch.cat([x.view(-1), x[0]]),
    "pad": lambda x: F.pad(x, (1, 2), value=9),
    "fill": lambda x: x.new_full((COUNT,), 5),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_eager(both, name):
    host, device = both
    with counting() as counts:
        actual = PROGRAMS[name](device).cpu()
    assert torch.equal(actual, PROGRAMS[name](host))
    assert counts.library_calls == {}


def test_a_bad_index_is_reported_in_full(both):
    with pytest.raises(IndexError, match=f"index {COUNT} is out of bounds .* size {COUNT}"):
        both[1].view(-1)[torch.tensor([COUNT], device="weft")].cpu()
