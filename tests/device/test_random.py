import pytest
import torch.nn.functional as F
import torch_weft as weft
from harness import counting

import torch

COUNT = 200_000


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.uniform_(-2, 3),
        lambda x: x.double().uniform_(),
        lambda x: x.bfloat16().uniform_(),
        lambda x: x.normal_(1, 2),
        lambda x: x.double().normal_(),
        lambda x: x.exponential_(3),
        lambda x: x.bernoulli_(0.2),
        lambda x: torch.bernoulli(x * 0.7),
        lambda x: x.long().random_(-3, 9),
        lambda x: F.dropout(x, 0.3),
    ],
)
def test_fused_draws_have_eagers_distribution(draw):
    ones = torch.ones(COUNT).to("weft")
    with counting() as counts:
        ours = draw(ones)
    assert (counts.kernels_launched, counts.library_calls) == (1, {})
    ours, theirs = ours.cpu().double(), draw(torch.ones(COUNT)).double().sort().values
    neighbours = torch.corrcoef(torch.stack([ours[1:], ours[:-1]]))[0, 1]
    ours = ours.sort().values
    below = [torch.searchsorted(values, theirs + 1e-6, right=True) for values in (ours, theirs)]
    # Kolmogorov and Smirnov's test, at a level of about one in a million.
    assert (below[0] - below[1]).abs().max() / COUNT < 2.7 * (2 / COUNT) ** 0.5
    assert neighbours.abs() < 5 / COUNT**0.5


def draws(between=lambda: None, **options):
    results = []
    for draw in (torch.rand, torch.randn, torch.randperm, torch.rand):
        results.append(draw(50, device="weft", **options))
        between()
    return torch.cat(results).tolist()


def test_a_seed_fixes_the_draws_wherever_flushes_fall():
    torch.manual_seed(5)
    first, second = draws(), draws()
    torch.manual_seed(5)
    assert draws(weft.sync) == first != second


def test_state_is_the_seed_and_then_the_offset():
    torch.manual_seed(5)
    torch.rand(7, device="weft")
    state = torch.weft.get_rng_state()
    assert state.view(torch.int64).tolist() == [5, 7]
    expected = draws()
    torch.weft.set_rng_state(state)
    assert draws() == expected
    assert draws(generator=torch.Generator("weft").set_state(state)) == expected


def test_the_host_generator_is_left_alone():
    state = torch.get_rng_state()
    draws()
    assert torch.equal(torch.get_rng_state(), state)
