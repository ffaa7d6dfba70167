"""Recurrent layers: loops where the target runs them, and otherwise cells."""

import copy
import functools

import pytest
import torch
import torch_weft as weft
from harness import ALWAYS_CALLED, PRODUCTS, assert_same, counting, cpu_only, sample
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LAYERS = {
    "LSTM": nn.LSTM,
    "projected": functools.partial(nn.LSTM, proj_size=3),
    "GRU": nn.GRU,
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
}


def loss_of(results):
    return sum((i + 1) * result.sin().sum() for i, result in enumerate(tree_leaves(results)))


def compare(model, x, program):
    """`program` takes the model and its input. Returns the device's counts."""

    def run(device):
        moved, leaf = copy.deepcopy(model).to(device), x.to(device).detach().requires_grad_()
        results = program(moved, leaf)
        grads = torch.autograd.grad(loss_of(results), [leaf, *moved.parameters()])
        return results, [grad.contiguous() for grad in grads]

    with counting() as counts:
        actual = run("weft")
    assert_same(actual, run("cpu"))
    return counts


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"num_layers": 3, "bidirectional": True}),
        ("LSTM", {"num_layers": 2, "batch_first": True, "bias": False}),
        ("LSTM", {"proj_size": 36}),
        ("GRU", {"num_layers": 2, "bidirectional": True}),
        ("GRU", {"batch_first": True, "bias": False}),
        ("tanh", {"bidirectional": True}),
        ("relu", {"num_layers": 2}),
    ],
)
def test_outputs_states_and_gradients(kind, options):
    model, x = LAYERS[kind](30, 50, **options).double(), sample(11, 12, 30, dtype=torch.float64)
    counts = compare(model, x, lambda model, x: model(x))
    assert set(counts.library_calls) <= ALWAYS_CALLED


@pytest.mark.parametrize("kind", LAYERS)
def test_packed_sequences_from_given_states(kind):
    model = LAYERS[kind](5, 6, num_layers=2, bidirectional=True, batch_first=True).double()
    lengths = [3, 9, 1, 4, 2, 9, 1] * 3

    def program(model, x):
        _, states = model(x[:, :2])
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, states = model(packed, states)
        padded, found = rnn.pad_packed_sequence(output, True, padding_value=2, total_length=11)
        assert found.tolist() == lengths
        return padded, states

    counts = compare(model, sample(21, 10, 5, dtype=torch.float64), program)
    assert set(counts.library_calls) <= PRODUCTS


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("kind", LAYERS)
def test_gradients_of_gradients(kind, steps):
    def program(model, x):
        return torch.autograd.grad(loss_of(model(x)), [x, model.weight_hh_l0], create_graph=True)

    model = LAYERS[kind](3, 4, bidirectional=True).double()
    x = sample(steps, 2, 3, dtype=torch.float64)
    compare(model, x, lambda *given: [grad.contiguous() for grad in program(*given)])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_batched_gradients(kind):
    def program(layer, x, _):
        return torch.autograd.functional.jacobian(layer, x, vectorize=True).contiguous()

    on_both_devices(kind, torch.float64, program)


def test_what_is_past_the_end_of_a_sequence_reaches_nothing():
    def program(model, x):
        return model(rnn.pack_padded_sequence(x, [4, 4, 2]))[0].data

    x = sample(4, 3, 5, dtype=torch.float64)
    x[2:, 2] = torch.nan
    compare(nn.GRU(5, 6, bidirectional=True).double(), x, program)


@cpu_only
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_the_graph_does_not_grow_with_the_steps(kind, is_packed):
    model = LAYERS[kind](30, 50).to("weft")

    def operators(steps):
        x = sample(steps, 20, 30).to("weft").requires_grad_()
        model.zero_grad()
        with counting() as counts:
            given = rnn.pack_padded_sequence(x, [steps] * 15 + [5] * 5) if is_packed else x
            output = model(given)[0]
            (rnn.pad_packed_sequence(output)[0] if is_packed else output).sum().backward()
        return counts.ops_recorded

    assert operators(10) == operators(100)


@cpu_only
@torch.no_grad()
@pytest.mark.parametrize("size", [4, 50])
def test_a_step_is_a_product_and_a_cell(size):
    model = nn.LSTM(30, size).to("weft")

    def launches(steps):
        x = sample(steps, 20, 30).to("weft")
        with counting() as counts:
            output = model(x)
        assert output[0].shape == (steps, 20, size)
        assert not counts.library_calls
        return counts.kernels_launched

    assert launches(20) - launches(10) == 10 * 2


@cpu_only
def test_explain_shows_the_body():
    output = nn.GRU(3, 4).to("weft")(sample(5, 2, 3).to("weft"))[0]
    text = str(weft.explain(output))
    assert "trips 5 carried 1 sliced 1 body {" in text
    assert "control flow gru" in text


def test_states_of_the_wrong_size_are_refused():
    weights = list(nn.GRU(3, 4).to("weft").parameters())
    x, state = sample(5, 2, 3).to("weft"), sample(1, 3, 4).to("weft")
    with pytest.raises(RuntimeError, match="size"):
        torch.gru(x, state, weights, True, 1, 0.0, False, False, False)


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


@cpu_only
def test_what_eager_does_not_save_may_be_changed_before_the_gradient():
    def gradient(layer, x):
        layer.weight_ih_l0.requires_grad_(False)
        loss = layer(x)[0].sum()
        x.zero_()
        layer.bias_hh_l0.detach().add_(1)
        return torch.autograd.grad(loss, layer.weight_hh_l0)[0].contiguous()

    layer, x = nn.GRU(8, 8), sample(3, 2, 8)
    assert_same(gradient(copy.deepcopy(layer).to("weft"), x.to("weft")), gradient(layer, x))


@cpu_only
def test_compiled_autograd():
    layer, x = nn.LSTM(4, 4), sample(3, 2, 4)
    ours = copy.deepcopy(layer).to("weft")
    layer(x)[0].sum().backward()
    loss = ours(x.to("weft"))[0].sum()
    with torch._dynamo.compiled_autograd._enable(lambda graph: graph):
        loss.backward()
    assert_same(ours.weight_hh_l0.grad, layer.weight_hh_l0.grad)
