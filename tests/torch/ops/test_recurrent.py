"""An LSTM, whose input is multiplied for all steps at once."""

import copy

import pytest
import torch
from harness import ALWAYS_CALLED, assert_same, counting, sample
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 3, "bidirectional": True},
        {"num_layers": 2, "batch_first": True, "bias": False},
        {"proj_size": 36},
    ],
)
def test_outputs_states_and_gradients(options):
    def run(model, x):
        output, (hidden, cell) = model(x)
        loss = output.sin().sum() + hidden.square().sum() + cell.sum()
        return output, hidden, cell, torch.autograd.grad(loss, list(model.parameters()))

    model, x = nn.LSTM(30, 50, **options).double(), sample(11, 12, 30, dtype=torch.float64)
    with counting() as counts:
        actual = run(copy.deepcopy(model).to("weft"), x.to("weft"))
    assert_same(actual, run(model, x))
    assert set(counts.library_calls) <= ALWAYS_CALLED


@torch.no_grad()
def test_a_step_has_one_product():
    model = nn.LSTM(30, 50).to("weft")

    def launches(steps):
        x = sample(steps, 20, 30).to("weft")
        with counting() as counts:
            output = model(x)
        assert output[0].shape == (steps, 20, 50)
        return counts.kernels_launched

    # The product, the cell, and the copy into the output.
    assert launches(20) - launches(10) == 10 * 3


def test_dropout_falls_between_layers_in_training_only():
    model, x = nn.LSTM(4, 5, 2, dropout=1.0), sample(3, 2, 4)
    for training in (True, False):
        model.train(training)
        assert_same(copy.deepcopy(model).to("weft")(x.to("weft")), model(x))


KINDS = [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell]


def on_both_devices(kind, dtype, program):
    """`program` takes a function that returns a layer's output, its input and its parameters."""
    model = kind(3, 4, dtype=dtype)
    x = sample(2, 3, dtype=dtype) if "Cell" in kind.__name__ else sample(3, 2, 3, dtype=dtype)

    def run(device):
        layer = copy.deepcopy(model).to(device)
        return program(lambda t: tree_leaves(layer(t))[0], x.to(device), list(layer.parameters()))

    assert_same(run("weft"), run("cpu"))


@pytest.mark.parametrize("kind", KINDS)
def test_forward_mode(kind):
    def program(layer, x, _):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent
        hessian = torch.func.hessian(lambda t: layer(t).sum())(x)
        return tangent, torch.func.jvp(layer, (x,), (x,)), hessian.contiguous()

    on_both_devices(kind, torch.float64, program)


@pytest.mark.parametrize("kind", KINDS)
def test_complex_gradients(kind):
    def program(layer, x, parameters):
        return torch.autograd.grad(layer(x).abs().sum(), parameters)

    on_both_devices(kind, torch.complex128, program)
