import re

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting
from torch.utils.data import DataLoader, WeightedRandomSampler, random_split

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


@pytest.mark.parametrize("scale", [1, 1e-37, 1e37])
def test_one_category_is_drawn_by_its_weight_without_a_wait(scale):
    shares = torch.tensor([0, 0.5, 0.125, 0, 0.375, 0])
    weights = (shares * scale).repeat(COUNT, 1).to("weft")
    with counting() as counts, weft.forbid_sync():
        drawn = torch.multinomial(weights, 1)
    assert not counts.library_calls and drawn.shape == (COUNT, 1)
    seen = drawn.cpu().flatten().bincount(minlength=6) / COUNT
    torch.testing.assert_close(seen, shares, rtol=0.02, atol=0)


@pytest.mark.parametrize("bad", [[1, -1], [1, torch.nan], [1, torch.inf], [0, 0]])
def test_bad_weights_raise_eagers_error(bad):
    weights = torch.tensor([[1.0, 2.0], bad])
    with pytest.raises(RuntimeError) as expected:
        torch.multinomial(weights, 1)
    with pytest.raises(RuntimeError, match=re.escape(str(expected.value))):
        torch.multinomial(weights.to("weft"), 1).cpu()


HOST_DRAWS = {
    "rand": lambda x, g: torch.rand(40, generator=g, device=x.device),
    "randn": lambda x, g: torch.randn(40, generator=g, device=x.device, dtype=torch.bfloat16),
    "randint": lambda x, g: torch.randint(-3, 9, (40,), generator=g, device=x.device),
    "randperm": lambda x, g: torch.randperm(40, generator=g, device=x.device),
    "randn_like": lambda x, g: torch.randn_like(x.t(), generator=g),
    "normal": lambda x, g: torch.normal(x, x, generator=g),
    "bernoulli": lambda x, g: torch.bernoulli(x, generator=g),
    "binomial": lambda x, g: torch.binomial(x * 0 + 9, x, generator=g),
    "multinomial": lambda x, g: torch.multinomial(x, 3, generator=g),
    "multinomial with replacement": lambda x, g: torch.multinomial(x, 3, True, generator=g),
    "poisson": lambda x, g: torch.poisson(x, generator=g),
    "gamma": lambda x, g: torch._standard_gamma(x, generator=g),
    "dirichlet": lambda x, g: torch._sample_dirichlet(x, generator=g),
    "rrelu": lambda x, g: torch.rrelu(-x, training=True, generator=g),
    "trunc_normal_": lambda x, g: torch.nn.init.trunc_normal_(x, generator=g),
    "bernoulli_": lambda x, g: x.bernoulli_(0.3, generator=g),
    "geometric_": lambda x, g: x.geometric_(0.3, generator=g),
    **{
        name: lambda x, g, name=name: getattr(x[:, ::2], name)(generator=g).clone()
        for name in ["uniform_", "normal_", "exponential_", "cauchy_", "log_normal_", "random_"]
    },
}


@pytest.mark.parametrize("name", HOST_DRAWS)
def test_a_host_generator_gives_eagers_draws(name):
    def run(device):
        generator = torch.Generator().manual_seed(3)
        x = torch.linspace(0.1, 0.9, 40).view(5, 8).to(device)
        return [HOST_DRAWS[name](x * 1, generator) for _ in range(2)], generator.get_state()

    state = torch.weft.get_rng_state()
    ours = run("weft")
    assert ours[0][0].device.type == "weft"
    assert_same(ours, run("cpu"))
    assert torch.equal(torch.weft.get_rng_state(), state)


def test_loaders_shuffle_and_split_while_the_device_is_the_default():
    def orders(device, generator):
        with torch.device(device):
            rows = torch.arange(12.0)
            sampler = WeightedRandomSampler(rows.tolist(), 5, generator=generator)
            loaders = [
                DataLoader(rows, 5, shuffle=True, generator=generator),
                DataLoader(rows, 5, sampler=sampler, generator=generator),
                DataLoader(random_split(rows, [7, 5], generator or torch.default_generator)[1], 5),
            ]
            return [torch.cat(list(loader)).tolist() for loader in loaders]

    assert orders("weft", torch.Generator().manual_seed(1)) == orders(
        "cpu", torch.Generator().manual_seed(1)
    )
    shuffled = orders("weft", None)[0]
    assert shuffled != sorted(shuffled) == list(range(12))
