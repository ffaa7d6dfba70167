"""Launches over several tensors, CUDA graphs, and the flags of checks."""

import copy

import pytest
import torch.nn.functional as F
import torch_weft as weft
from harness import EMULATED, assert_same, check, counting, run_python, sample
from torch_weft import _C

import torch
from torch import nn

SIZES = [(7,), (1000,), (33, 5), (64, 64), (2, 3, 41), (70_001,)]


def tensors():
    return [sample(*sizes) for sizes in SIZES]


def test_a_foreach_operator_is_one_launch():
    check(lambda xs, ys: torch._foreach_add(xs, ys, alpha=2), tensors(), tensors(), kernels=1)
    check(lambda xs: torch._foreach_mul_(xs, [1.5, 2, 3, 4, 5, 6]), tensors(), kernels=1)
    check(lambda xs: torch._foreach_norm(xs), [x.double() for x in tensors()], kernels=1)


def test_a_group_that_is_too_long_for_one_launch_is_cut():
    counts = check(lambda xs: torch._foreach_neg(xs), [sample(5 + i) for i in range(400)])
    assert 1 < counts.kernels_launched <= 3


def test_equal_kernels_that_depend_on_each_other_stay_apart():
    def chain(x, y):
        first = x.flip(0).exp()
        second = y.flip(0).exp()
        return first, second, second.flip(0).exp()

    check(chain, sample(999), sample(999), kernels=2)


@pytest.mark.parametrize(
    "build",
    [
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.01),
        lambda weights: torch.optim.Adam(weights, 0.1),
        lambda weights: torch.optim.AdamW(weights, 0.1, amsgrad=True),
        lambda weights: torch.optim.RMSprop(weights, 0.1),
    ],
    ids=["SGD", "Adam", "AdamW", "RMSprop"],
)
def test_an_optimizers_step_is_one_launch(build):
    starts, gradients = tensors(), tensors()

    def train(device):
        weights = [x.to(device, copy=True).requires_grad_() for x in starts]
        optimizer = build(weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.to(device)
        optimizer.step()
        with counting() as counts:
            optimizer.step()
        return weights, counts

    weights, counts = train("weft")
    assert counts.kernels_launched == 1
    assert_same(weights, train("cpu")[0])


def test_a_repeated_plan_is_a_graph_that_follows_new_inputs_and_scalars():
    def relax(x, rate):
        for _ in range(3):
            x = (x - x.mean(0) * rate).softmax(1)
        return x

    launches = []
    for step in range(4):
        before = _C.graph_launches()
        check(relax, sample(520, 24), 0.25 * (step + 1))
        launches.append(_C.graph_launches() - before)
    assert launches == [0, 1, 1, 1]


def test_the_kernels_between_library_calls_are_graphs():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    images = sample(4, 3, 12, 12)

    def train(device):
        own = copy.deepcopy(model).to(device)
        optimizer = torch.optim.SGD(own.parameters(), 0.01)
        for _ in range(4):
            optimizer.zero_grad()
            own(images.to(device)).square().mean().backward()
            optimizer.step()
        return own.state_dict()

    before = _C.graph_launches()
    assert_same(train("weft"), train("cpu"))
    assert _C.graph_launches() - before >= 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, i: x.index_reduce(0, i, x[:2], "amax"), "index 9 is not in the valid range"),
        (lambda x, i: F.embedding_bag(i[None], x), "index 9 is not in the valid range"),
        (
            lambda x, i: F.embedding_bag(i % 4, x, i.flip(0) % 3 + i.flip(0) // 9 * 2),
            "must not decrease",
        ),
    ],
)
def test_a_library_kernel_never_sees_a_bad_index(mistake, message):
    x, indices = torch.ones(4, 3).to("weft"), torch.tensor([0, 9]).to("weft")
    weft.reset_metrics()
    with pytest.raises((IndexError, RuntimeError), match=message):
        mistake(x, indices)
        weft.sync(wait=True)
    assert not weft.metrics().library_calls


@pytest.mark.skipif(not EMULATED, reason="test_errors.py keeps a real GPU busy")
def test_a_signal_interrupts_a_wait_for_the_gpu():
    result = run_python("""
        import os, signal, torch, torch_weft as weft
        x = torch.ones(9).to("weft")
        (x + 1).cpu()
        os.environ["WEFT_EMULATED_STALL"] = "1"
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            (x + 1).cpu()
        except KeyboardInterrupt:
            del os.environ["WEFT_EMULATED_STALL"]
            print((x + 1).sum().item())
    """)
    assert result.stdout == "18.0\n", result.stderr


def test_a_bad_index_spares_the_weights_and_the_context_even_in_a_graph():
    table = nn.Embedding(10, 600).to("weft")
    optimizer = torch.optim.SGD(table.parameters(), 0.1)

    def step(last):
        optimizer.zero_grad()
        rows = (table.weight - table.weight.mean(0)).softmax(1).softmax(0).softmax(1)
        rows[torch.tensor([1, 2, 3, 4, last]).to("weft")].log().sum().backward()
        optimizer.step()
        weft.sync(wait=True)

    for _ in range(3):
        step(5)
    weights, before = table.weight.detach().cpu(), _C.graph_launches()
    with pytest.raises(IndexError, match=r"index -12 .*test_launches\.py"):
        step(-12)
    assert _C.graph_launches() > before
    assert torch.equal(table.weight.detach().cpu(), weights)
    step(5)
    assert not torch.equal(table.weight.detach().cpu(), weights)
