"""Autocast gives each result the type that it has on the CPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import ON_GPU, assert_same, sample
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

DEFAULT = torch.float16 if ON_GPU else torch.bfloat16
NARROW = {"rtol": 3e-2, "atol": 3e-2}


def product_type():
    x = torch.ones(2, 2, device="weft")
    return (x @ x).dtype


def in_a_block(**options):
    with torch.autocast("weft", **options):
        return product_type()


def switched_on():
    torch.set_autocast_enabled("weft", True)
    try:
        return product_type()
    finally:
        torch.set_autocast_enabled("weft", False)


def after_a_block_in_half():
    assert in_a_block(dtype=torch.float16) == torch.float16
    return in_a_block()


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize(
    "ask",
    [in_a_block, switched_on, after_a_block_in_half, lambda: torch.get_autocast_dtype("weft")],
)
def test_the_default_type_in_every_thread(ask):
    assert ask() == in_a_new_thread(ask) == DEFAULT


def test_a_thread_keeps_the_default_that_it_sets():
    def ask():
        torch.set_autocast_dtype("weft", torch.float16)
        return in_a_block(), in_a_block()

    assert in_a_new_thread(ask) == (torch.float16, torch.float16)


def test_backward_inherits_the_callers_type():
    seen = []
    x = torch.ones(2, device="weft", requires_grad=True)
    x.register_hook(lambda _: seen.append(torch.get_autocast_dtype("weft")))
    with torch.autocast("weft", torch.float16):
        x.sum().backward()
    assert seen == [torch.float16]


def packed(layer, x):
    output, state = layer(pack_padded_sequence(x, [3, 2]))
    return output.data, state


def inferring(layer, x):
    with torch.no_grad():
        return layer.eval()(x)


def call(layer, x):
    return layer(x)


LAYERS = {
    "projected": (nn.LSTM(4, 6, proj_size=3), call),
    "packed LSTM": (nn.LSTM(4, 4), packed),
    "packed GRU": (nn.GRU(4, 4), packed),
    "GRU": (nn.GRU(4, 4, 2, bidirectional=True), call),
    "RNN": (nn.RNN(4, 4), call),
    **{k.__name__: (k(4, 4), lambda f, x: f(x[0])) for k in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)},
    "convolution": (nn.Sequential(nn.Conv1d(2, 2, 2), nn.GroupNorm(1, 2), nn.MaxPool1d(2)), call),
    "bilinear": (nn.Bilinear(4, 4, 3), lambda f, x: f(x.float(), x.float())),
    "attention": (nn.MultiheadAttention(4, 2), lambda f, x: f(x, x, x)),
    "encoder": (nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), inferring),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_layers_match_the_cpu(name, dtype):
    layer, function = LAYERS[name]
    x = sample(3, 2, 4).to(dtype)

    def run(device):
        model = copy.deepcopy(layer).to(device)
        with torch.autocast(device, torch.bfloat16):
            results = tree_leaves(function(model, x.to(device)))
        if results[0].requires_grad:
            results[0].float().mean().backward()
        return results, [p.grad for p in model.parameters()]

    assert_same(run("weft"), run("cpu"), **NARROW)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_plain_lstm_is_cast_whole(dtype):
    """As oneDNN's is, on the processors where that runs at all."""
    model, x = nn.LSTM(4, 4, 2, batch_first=True), sample(3, 5, 4).to(dtype)
    expected = tree_map_only(torch.Tensor, torch.Tensor.bfloat16, model(x.float()))
    with torch.autocast("weft", torch.bfloat16):
        actual = model.to("weft")(x.to("weft"))
    assert_same(actual, expected, **NARROW)
    actual[0].sum().backward()
    assert all(p.grad.dtype == torch.float32 for p in model.parameters())


@pytest.fixture
def library():
    with torch.library._scoped_library("weft_test", "FRAGMENT") as scoped:
        yield scoped


def test_an_outside_operator_follows_its_own_rule_for_the_cpu(library):
    """As torchvision's `roi_align` does, it computes in float32 and casts the result back."""

    def scaled(x, factors):
        assert x.dtype == factors.dtype == torch.float32
        return x * factors

    def cast(x, factors):
        with torch.autocast("cpu", enabled=False):
            widened = [t.float() if t.is_cpu else t for t in (x, factors)]
            return torch.ops.weft_test.scaled(*widened).to(x.dtype)

    library.define("scaled(Tensor x, Tensor factors) -> Tensor")
    library.impl("scaled", scaled, "CompositeImplicitAutograd")
    library.impl("scaled", cast, "AutocastCPU")
    inputs = sample(3, 3), sample(3)

    def run(device):
        x, factors = (t.to(device, copy=True).requires_grad_() for t in inputs)
        with torch.autocast(device, torch.bfloat16):
            y = torch.ops.weft_test.scaled(x @ x, factors)
        assert y.device.type == device and not torch.is_autocast_enabled("cpu")
        return y, torch.autograd.grad(y.sum(), (x, factors))

    assert_same(run("weft"), run("cpu"), **NARROW)


def test_an_outside_operator_that_writes_and_one_with_no_rule(library):
    def note_size(x, out):
        out.fill_(x.element_size())

    for name in ("cast", "plain"):
        library.define(f"{name}(Tensor x, Tensor(a!) out) -> ()")
        library.impl(name, note_size, "CompositeExplicitAutograd")
    torch.library.register_autocast("weft_test::cast", "cpu", torch.bfloat16, lib=library)
    x, sizes = torch.ones(2, device="weft"), torch.zeros(2, dtype=torch.long, device="weft")
    with torch.autocast("weft"):
        torch.ops.weft_test.cast(x, sizes[0])
        torch.ops.weft_test.plain(x, sizes[1])
    assert sizes.tolist() == [2, 4]
