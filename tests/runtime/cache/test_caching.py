"""A new shape or scalar compiles nothing within a known class, and plans are reused."""

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import check, counting, sample

PROGRAMS = {
    "pointwise": lambda x: (x * 2).sin() + x[0],
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "sums": lambda x: (x.sum(), x.mean(0), x.amax(1)),
    "transpose": lambda x: x.t().contiguous(),
    "slices": lambda x: torch.cat([x[1:, :-1], x[:-1, 1:]], 1) * 2,
    "pad": lambda x: F.pad(x, (x.shape[0] // 2, 3)),
    "gather": lambda x: x[torch.arange(x.shape[0], device=x.device).flip(0)],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_new_shape_compiles_nothing(name):
    check(PROGRAMS[name], sample(9, 21))
    for shape in [(7, 8), (64, 64), (33, 1000), (700, 301)]:
        counts = check(PROGRAMS[name], sample(*shape), rtol=1e-4, atol=1e-4)
        assert (counts.kernels_compiled, counts.plans_built) == (0, 1), shape


def test_a_new_scalar_needs_no_new_plan():
    def program(x, number):
        return (x * number + number).clamp(max=number).add(x, alpha=float(number)) ** (number + 4)

    x = sample(13, 7).abs()
    check(program, x, 0.3)
    for number in [0, 1, 1.0, 2, 0.25, 7]:
        counts = check(program, x, number)
        assert (counts.kernels_compiled, counts.plans_built) == (0, 0), number


def test_equal_layers_compile_once():
    def layers(x, weight):
        for _ in range(12):
            x = (x @ weight).cosh().log2().atan()
        return x

    counts = check(
        layers, sample(6, 9), sample(9, 9), kernels=12, calls=["mm"], rtol=1e-3, atol=1e-4
    )
    # A GPU also needs its one kernel for copies, unless an earlier test has made that.
    assert counts.kernels_compiled == 1 + sum(
        "copy a buffer" in why for why in weft.metrics().compiles
    )


def test_training_with_a_schedule_repeats_one_plan():
    model = torch.nn.Sequential(torch.nn.Linear(9, 12), torch.nn.GELU(), torch.nn.Linear(12, 5))
    model.to("weft")
    x, y = sample(10, 9).to("weft"), torch.randint(0, 5, (10,)).to("weft")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()

    train(2)
    with counting() as counts:
        train(10)
    assert (counts.flushes, counts.plans_built, counts.host_reads) == (10, 0, 0)
