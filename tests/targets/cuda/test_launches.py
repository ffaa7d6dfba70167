"""Launches over several tensors, and waits for them."""

import pytest
import torch
from harness import EMULATED, assert_same, check, counting, run_python, sample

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
