import pytest
import torch.nn.functional as F
import torch_weft as weft
from harness import counting, sample

import torch


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + x.t(),
        lambda x: x @ x,
        lambda x: x.sum(2),
        lambda x: x.sum((0, 0)),
        lambda x: x.long().mean(),
        lambda x: x & x,
        lambda x: x.bool() - x.bool(),
        lambda x: x.long() // 0,
        lambda x: x.to(torch.int8).fill_(300),
        lambda x: torch.cat([x, x.t()]),
        lambda x: x[:0].amax(0),
        lambda x: x.gather(0, x),
        lambda x: F.layer_norm(x, (7,)),
        lambda x: F.conv1d(x[None], x[None]).sum(5),
        lambda x: F.conv2d(x[None, None], x.expand(2, 2, 3, 4)),
    ],
)
def test_what_shapes_and_types_show_is_raised_at_the_call(mistake):
    x = sample(3, 4)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        mistake(x)
    with pytest.raises(expected.type):
        mistake(x.to("weft"))


@pytest.mark.parametrize(
    "mixture", [torch.add, torch.mm, lambda a, b: torch.cat([a, b]), lambda a, b: b.add_(a)]
)
def test_a_host_tensor_among_device_ones_is_named(mixture):
    with pytest.raises(RuntimeError, match=r"same device.*on cpu"):
        mixture(torch.ones(3, 3, device="weft"), torch.ones(3, 3))


def test_there_is_one_device():
    with pytest.raises(RuntimeError, match="no device weft:1"):
        torch.ones(3).to("weft:1")


def test_sparse_tensors_are_refused():
    with pytest.raises(NotImplementedError, match="weft has no sparse tensors"):
        torch.eye(3).to_sparse().to("weft")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x, i: x[i], IndexError, "index 99 is out of bounds for dimension 0 with size 4"),
        (lambda x, i: x[-i - 1], IndexError, "index -100 is out of bounds"),
        (lambda x, i: F.embedding(i, x)[0], IndexError, "index 99 .*index_select"),
        (lambda x, i: x.index_add_(0, i, x), IndexError, "index 99 .*index_add"),
        (lambda x, i: x.scatter_(0, i[:, None], 5.0), RuntimeError, "index 99 .*scatter"),
        (lambda x, i: F.cross_entropy(x, i), IndexError, "Target 99 is out of bounds"),
        (lambda x, i: i % (i - 99), RuntimeError, "ZeroDivisionError"),
        (lambda x, i: x.scatter_reduce(0, i[:, None], x, "amax"), RuntimeError, "index 99"),
    ],
)
def test_what_only_data_shows_is_raised_once_at_the_next_wait(mistake, error, message):
    x, index = torch.ones(4, 3).to("weft"), torch.tensor([0, 1, 99, 2]).to("weft")
    with counting():
        mistake(x, index)
        assert weft.metrics().flushes == 0
        with pytest.raises(error, match=message):
            weft.sync(wait=True)
    assert x.sum().item() == 12


def test_writes_before_a_failure_take_effect_and_later_ones_do_not():
    x = torch.ones(4).to("weft")
    x += 1
    picked = x[torch.tensor([7]).to("weft")]
    x += 10
    weft.sync()
    x += 100
    x.copy_(torch.zeros(4))
    made_later = x * 2
    with pytest.raises(IndexError):
        made_later.cpu()
    assert (x.tolist(), picked.tolist(), made_later.tolist()) == ([2] * 4, [0], [0] * 4)


def test_the_earliest_failure_is_the_one_raised():
    x = torch.ones(4, 4).to("weft")
    first, second = torch.tensor([50]).to("weft"), torch.tensor([60]).to("weft")
    shifted = second + 1
    (x @ x)[(x @ x)[0, :1].long() + first]
    x[shifted]
    with pytest.raises(IndexError, match="index 54"):
        weft.sync(wait=True)
