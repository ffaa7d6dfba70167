"""Views, aliasing, in-place writes and storages behave as in eager."""

import copy
import io
import pickle

import pytest
import torch
from harness import assert_same, check, counting, sample


def swap_rows(x):
    held = x[0].clone()
    x[0] = x[3]
    x[3] = held


def stencil(x):
    for _ in range(3):
        x[1:-1, 1:-1] += 0.2 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def recurrence(x):
    for column in range(1, 9):
        x[:, column] = x[:, column - 1] * 0.5 + 1


def old_value_outlives_a_write(x):
    before = x * 2
    x[2:4].zero_()
    return before + x


def clone_is_its_own(x):
    twin = x.clone()
    twin[1].add_(1)
    x[2].mul_(2)
    return twin


def reinterpret(x):
    bits = (x * 2).view(torch.int32)
    x.view(torch.int32)[1] &= 0x7FFFFFFF
    return bits >> 3, x.view(torch.uint8)[:, 3::4] + 1


def resize(x):
    y = (x + 1).view(-1)
    return y.resize_(y.numel() + 50)[:-50] * 2


@pytest.mark.parametrize(
    "program",
    [
        swap_rows,
        stencil,
        recurrence,
        old_value_outlives_a_write,
        clone_is_its_own,
        reinterpret,
        resize,
        lambda x: x.copy_(x.flip(0)),
        lambda x: x.t().mul_(x[:, 0].clone()),
        lambda x: (x + 1).unfold(1, 5, 2).sum(-1),
        lambda x: (x + 1).view(-1)[7:700].view(9, 77).t() * 2,
        lambda x: torch.add(x, 1, out=torch.empty(0, device=x.device)),
        lambda x: torch.max(x, 1, out=(x.new_empty(12), x.new_empty(12, dtype=torch.long))),
        lambda x: x.view(2, 6, 10, 10).contiguous(memory_format=torch.channels_last).relu() + 1,
        lambda x: x.masked_fill_(x > 0, 3).__setitem__(x < -1, 9.0),
    ],
)
def test_matches_eager(program):
    check(program, sample(12, 100))


def test_a_partial_write_costs_only_its_region():
    x = torch.zeros(2000, 1000).to("weft")
    with counting():
        torch.weft.reset_peak_memory_stats()
        before = torch.weft.memory_allocated()
        swap_rows(x)
        recurrence(x)
    assert torch.weft.max_memory_allocated() - before < x.nbytes / 10


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[1:].copy_(x[:-1]),
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x[:1].expand(5).add_(1),
        lambda x: x.long().add_(0.5),
        lambda x: x[:1].add_(x),
        lambda x: x.index_copy_(0, torch.arange(5, device=x.device), x),
    ],
)
def test_writes_that_eager_refuses_are_refused(mistake):
    with pytest.raises(RuntimeError) as expected:
        mistake(torch.ones(5))
    x = torch.ones(5, device="weft")
    with pytest.raises(RuntimeError) as raised:
        mistake(x)
    assert str(raised.value) == str(expected.value)
    assert x.tolist() == [1] * 5


def test_a_host_tensor_is_copied_when_it_is_recorded():
    host, scale = torch.ones(5), torch.tensor(2.0)
    product, power = host.to("weft") * scale, torch.hypot(host.to("weft") * 0, scale)
    host.zero_()
    scale.zero_()
    assert product.tolist() == power.tolist() == [2] * 5


def test_addresses_are_stable_and_distinct():
    x, y = torch.zeros(10, device="weft"), torch.zeros(10, device="weft")
    address = x.data_ptr()
    x.add_(1).cpu()
    assert (x.data_ptr(), x[2:].data_ptr()) == (address, address + 8)
    assert abs(y.data_ptr() - address) >= x.nbytes


def test_a_storage_that_was_resized_to_nothing_is_an_error_to_read():
    x = torch.ones(100, device="weft")
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="resized to 0"):
        x + 1
    x.untyped_storage().resize_(400)
    assert x.fill_(2).sum().item() == 200


def save_and_load(value):
    blob = io.BytesIO()
    torch.save(value, blob)
    blob.seek(0)
    return torch.load(blob)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, save_and_load])
def test_copies_keep_their_sharing(duplicate):
    x = torch.arange(6.0, device="weft")
    whole, part = duplicate([x, x[2:]])
    part.zero_()
    assert (whole.device.type, whole.tolist(), x.tolist()) == (
        "weft",
        [0, 1, 0, 0, 0, 0],
        [*range(6)],
    )


def test_pickling_and_printing():
    x = torch.arange(3.0, device="weft") * 2
    assert_same(pickle.loads(pickle.dumps(x)), torch.tensor([0.0, 2, 4]))
    assert repr(x) == "tensor([0., 2., 4.], device='weft:0')"


def test_host_copies_reuse_memory_but_never_share_it():
    x = torch.arange(1 << 20, device="weft")
    before = torch.weft.memory_allocated() + x.nbytes
    address = x.cpu().data_ptr()
    # More than is kept for reuse.
    copies = [(x + n).cpu() for n in range(40)]
    assert copies[0].data_ptr() == address
    assert [copy[-1].item() for copy in copies] == [(1 << 20) - 1 + n for n in range(40)]
    assert torch.weft.memory_allocated() <= before
    assert copies[0].resize_(1 << 21)[5] == 5
