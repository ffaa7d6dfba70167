"""Once a library has chosen weft, a program may take every tensor to be on the host."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from harness import counting, sample
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_weft._patches.host_tensors import accept_host_calls, admit_host_tensors


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, check_device=False)


def chosen(model):
    """As a library leaves it."""
    admit_host_tensors()
    model = copy.deepcopy(model).to("weft")
    accept_host_calls(model)
    return model


def test_nothing_changes_until_a_library_chooses():
    x = torch.ones(2, device="weft")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    assert saved_and_loaded(x).device.type == "weft"


READS = {
    "add": torch.add,
    "copysign": torch.copysign,
    "matmul": torch.matmul,
    "cat": lambda a, b: torch.cat([a, b]),
    "stack of numbers": lambda a, b: torch.stack([a.sum(), b.sum()]),
    "number": lambda a, b: a * b.sum(),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "index": lambda a, b: a[b.argmax(0)] + b,
    "embedding": lambda a, b: F.embedding(b.argmax(0), a) + b,
    "class weights": lambda a, b: F.cross_entropy(a, b.argmax(0), torch.arange(1.0, 5)) + b,
    "loss": F.mse_loss,
    "attention": lambda a, b: F.scaled_dot_product_attention(a[None], b[None], b[None]),
    "cdist": torch.cdist,
    "split": lambda a, b: a.tensor_split((b[0, :1] > 99).long() + 2)[0] + b[:2],
    "vmap": torch.vmap(torch.dot),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("places", [("weft", "cpu"), ("cpu", "weft")])
def test_operands_are_read_from_either_side(name, places):
    def run(places):
        values = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0))
        leaves = [x.to(place).requires_grad_() for x, place in zip(values, places, strict=True)]
        result = READS[name](*leaves)
        with torch.inference_mode():
            inferred = READS[name](*leaves)
        return result, inferred, torch.autograd.grad(result.square().sum(), leaves)

    expected = run(("cpu", "cpu"))
    admit_host_tensors()
    result, _, gradients = ours = run(places)
    assert_close(ours, expected)
    assert result.device.type == "weft"
    assert tuple(gradient.device.type for gradient in gradients) == places


WRITES = {
    "in place": lambda target, x: target.add_(x),
    "view": lambda target, x: target[1].mul_(x[0]),
    "number": lambda target, x: target[0, 0].add_(x.sum()),
    "out": lambda target, x: torch.mm(x, x, out=target),
    "mask": lambda target, x: target.__setitem__(x > 0, 7),
    "rows": lambda target, x: target.__setitem__(torch.tensor([2, 0]), x[:2]),
    "copy": lambda target, x: target.copy_(x),
    "lists": lambda target, x: torch._foreach_add_([target, x.clone()], [x, target.clone()]),
    "statistics": lambda target, x: F.batch_norm(x, target[0], target[1], training=True),
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("places", [("weft", "cpu"), ("cpu", "weft")])
def test_writes_reach_their_target(name, places):
    expected, x = sample(4, 4), sample(4, 4).flip(0)
    target = expected.to(places[0], copy=True)
    WRITES[name](expected, x)
    admit_host_tensors()
    WRITES[name](target, x.to(places[1]))
    assert_close(target, expected)
    assert target.device.type == places[0]


def test_views_and_conversions_keep_their_meaning():
    admit_host_tensors()
    host, there = torch.zeros(2), torch.ones(2, device="weft")
    host.view_as(there).add_(1)
    assert host.tolist() == [1, 1]
    assert there.type_as(host).is_cpu and there.to(host).is_cpu


def test_mixed_calls_fuse_and_wait_for_nothing():
    admit_host_tensors()
    host, there = torch.ones(64), torch.ones(64, device="weft")
    there.cpu()
    with counting() as counts:
        result = (there + host) * host
        host.zero_()
        assert result.tolist() == [2] * 64
    assert (counts.kernels_launched, counts.library_calls) == (1, {})


class Stateful(nn.Linear):
    def forward(self, x, state, past):
        past.append(super().forward(x))
        state.add_(past[-1].detach())
        return torch.stack(past).sum(), past


def test_a_model_writes_to_its_arguments():
    def run(model):
        state, past = torch.zeros(2), []
        results = [model(torch.ones(2), state, past) for _ in range(3)]
        assert all(returned is past for _, returned in results)
        return results, state

    model = Stateful(2, 2)
    expected = run(model)
    assert_close(run(chosen(model)), expected)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("place", ["cpu", "weft"])
def test_packed_sequences(kind, place):
    def run(model, x, lengths):
        return pad_packed_sequence(model(pack_padded_sequence(x, lengths, False, False))[0])

    model, x, lengths = kind(2, 3), sample(3, 2, 2), torch.tensor([2, 3])
    expected = run(model, x, lengths)
    assert_close(run(chosen(model), x.to(place), lengths.to(place)), expected)


def test_a_model_is_called_from_an_older_thread():
    model, x = nn.Linear(2, 2), torch.ones(2)
    with ThreadPoolExecutor(1) as pool:
        expected = pool.submit(model, x).result()
        torch.testing.assert_close(pool.submit(chosen(model), x).result(), expected)


def test_a_compiled_function_sees_each_host_value():
    admit_host_tensors()

    def step(x, weight, total):
        total.add_(weight.detach())
        return (x * weight).sum(), x.detach().numpy()

    compiled, total = torch.compile(step, fullgraph=True), torch.zeros(2)
    weight = torch.ones(2, device="weft", requires_grad=True)
    for value in (1.0, 2.0, 3.0):
        x = torch.full((2,), value, requires_grad=True)
        result, array = compiled(x, weight, total)
        result.backward()
        assert (result.item(), x.grad.tolist(), array[0]) == (2 * value, [1, 1], value)
    assert (total.tolist(), weight.grad.tolist()) == ([3, 3], [6, 6])


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


def test_saved_tensors_load_on_the_host():
    model = nn.Linear(2, 2)
    torch.testing.assert_close(saved_and_loaded(chosen(model).state_dict()), model.state_dict())
