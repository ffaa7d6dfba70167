"""Nested tensors, strided and jagged, with their gradients."""

import pytest
import torch
import torch.nn.functional as F
from harness import PRODUCTS, assert_same, counting, sample
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
LAYOUTS = [torch.strided, torch.jagged]


def dense(result):
    return [t.unbind() if t.is_nested else t for t in tree_leaves(result)]


def compare(function, layout):
    """`function` takes sequences of 8 features, and a square weight."""
    inputs = [sample(8, 8), *(sample(length, 8) for length in (3, 5, 2))]

    def run(device):
        weight, *rows = leaves = [t.to(device, copy=True).requires_grad_() for t in inputs]
        result = function(torch.nested.as_nested_tensor(rows, layout=layout), weight)
        assert result.device.type == device
        loss = sum(part.sin().sum() for part in result.contiguous().unbind())
        grads = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return dense(result), grads

    with counting() as counts:
        actual = run("weft")
    assert_same(actual, run("cpu"), **CLOSE)
    return counts


def heads(x):
    x = x.reshape(3, -1, 2, 4).transpose(1, 2)
    return x if x.layout == torch.jagged else x.contiguous()


def attention(x, weight):
    return F.scaled_dot_product_attention(heads(F.linear(x, weight)), heads(x), heads(x)).transpose(
        1, 2
    )


EITHER = {
    "pointwise": lambda x, w: F.silu(F.gelu(x) * x + x.relu()) - x.abs() * 2,
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "layer_norm": lambda x, w: F.layer_norm(x, (8,), w[0], w[1]),
    "softmax": lambda x, w: x.softmax(-1),
    "padded": lambda x, w: x.to_padded_tensor(1.5, (3, 6, 8)),
    "select": lambda x, w: x[1],
    "unbind": lambda x, w: torch.cat(x.unbind()),
    "views": lambda x, w: x.unsqueeze(-1).transpose(2, 3).squeeze(2),
    "cast": lambda x, w: x.double().clone(),
    "products": lambda x, w: x.transpose(1, 2) @ x,
    "attention": attention,
}


STRIDED = {
    "sum": lambda x, w: x.sum(-1, keepdim=True),
    "ragged twice": lambda x, w: (x @ x.transpose(1, 2)).to_padded_tensor(0.0),
}


@pytest.mark.parametrize("name", EITHER | STRIDED)
def test_strided_operators_stay_in_the_graph(name):
    counts = compare((EITHER | STRIDED)[name], torch.strided)
    assert set(counts.library_calls) <= PRODUCTS and counts.host_reads == 0


JAGGED = {
    "amax": lambda x, w: x.max(-1, keepdim=True).values,
    "broadcast": lambda x, w: x * w[:3].unsqueeze(1),
    "cat": lambda x, w: torch.cat([x, x.cos()], -1),
    "chunk": lambda x, w: x.chunk(2, -1)[1],
    "values": lambda x, w: torch.nested.nested_tensor_from_jagged(x.values() @ w, x.offsets()),
}


@pytest.mark.parametrize("name", EITHER | JAGGED)
def test_jagged_operators(name):
    compare((EITHER | JAGGED)[name], torch.jagged)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_leaves_and_moves_between_devices(layout):
    rows = [sample(2, 3), sample(4, 3)]
    made = torch.nested.nested_tensor(rows, layout=layout, device="weft", requires_grad=True)
    moved = torch.nested.nested_tensor(rows, layout=layout).to("weft")
    (made * made).backward(torch.ones_like(made))
    assert made.grad.device.type == moved.device.type == "weft"
    assert_same(dense([made.grad.cpu(), moved]), [[2 * row for row in rows], rows])
    assert "weft" in repr(moved)


def test_components_are_views():
    nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 2)], device="weft")
    nested[1].mul_(5)
    nested.mul_(2)
    assert nested.to_padded_tensor(-1.0).tolist() == [[[2] * 3] * 2, [[10, 10, -1], [-1] * 3]]


def test_an_operator_with_no_composition_runs_on_the_host():
    rows = [sample(2, 3, dtype=torch.int64), sample(1, 4, dtype=torch.int64)]
    with counting() as counts:
        sums = torch.nested.nested_tensor(rows, device="weft").sum(-1, keepdim=True)
    assert_same(sums.unbind(), [row.sum(-1, keepdim=True) for row in rows])
    assert counts.library_calls == {"aten::sum": 1}


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.cumsum(1),
        lambda x: x.sum(1),
        lambda x: x @ x,
        lambda x: F.layer_norm(x, (2, 3), x[0], x[0]),
        lambda x: x.to_padded_tensor(0.0, (2, 1, 3)),
    ],
)
def test_what_eager_refuses(program):
    for device in ("cpu", "weft"):
        with pytest.raises(RuntimeError):
            program(torch.nested.nested_tensor([sample(2, 3), sample(4, 3)], device=device))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("key_lengths", [(3, 5, 2), (4, 1, 6)])
def test_jagged_attention_is_each_sequences_own(is_causal, key_lengths):
    """The CPU refuses a causal mask, and keys and values that are parts of one projection."""
    inputs = [sample(n, 2, 4) for n in (3, 5, 2)] + [sample(n, 2, 8) for n in key_lengths]

    def attend(queries, pairs):
        parts = (t.transpose(-3, -2) for t in (queries, *pairs.chunk(2, -1)))
        return F.scaled_dot_product_attention(*parts, is_causal=is_causal).transpose(-3, -2)

    def run(device):
        leaves = [t.to(device, copy=True).requires_grad_() for t in inputs]
        groups = leaves[:3], leaves[3:]
        if device == "cpu":
            outputs = list(map(attend, *groups))
        else:
            nested = (torch.nested.as_nested_tensor(g, layout=torch.jagged) for g in groups)
            outputs = attend(*nested).unbind()
        joined = torch.cat(outputs).contiguous()
        return joined, [g.contiguous() for g in torch.autograd.grad(joined.sin().sum(), leaves)]

    assert_same(run("weft"), run("cpu"), **CLOSE)
