"""How many kernels a program becomes, and that they are right."""

import pytest
import torch
import torch.nn.functional as F
from harness import ON_GPU, assert_same, check, counting, sample, whole_numbers


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def rotary(x):
    return x * x.cos() + torch.cat([-x[..., 9:], x[..., :9]], -1) * x.sin()


ONE_KERNEL = {
    "chain": lambda x: ((x * 2 + 1).tanh() * x.sigmoid()).exp() - x.erf(),
    "two results": lambda x: (x.exp() + 1, x.abs() * 3),
    "broadcast": lambda x: x[:, :1] * x[0] + x[..., :1],
    "views": lambda x: (x + 1).transpose(0, 2)[1::2, 2:].flip(0) * 2,
    "reshape across a broadcast": lambda x: (x * x[0, 0]).view(-1, 9).t() + 1,
    "diagonal": lambda x: (x * 2).diagonal(1, 1, 2) + 1,
    "pad": lambda x: F.pad(x.exp(), (2, 1, 0, 3), value=5.0) * 2,
    "reflection": lambda x: F.pad(x * 2, (2, 3), mode="reflect") + 1,
    "cat": lambda x: torch.cat([x * 2, x.sin(), x[:, :2]], 1).relu(),
    "cat into a sum": lambda x: torch.cat([x * 2, x + 1], 2).sum(-1),
    "stack": lambda x: torch.stack([x, -x], -1) + 1,
    "roll": lambda x: x.roll(5, 2) - x,
    "rotary": rotary,
    "sum of all": lambda x: (x * x).sum().sqrt(),
    "sum of columns": lambda x: (x * 3).sum((0, 1)) + 1,
    "running sums": lambda x: x.exp().cumsum(-1) * 2,
    "running products of columns": lambda x: x.cos().cumprod(0) + 1,
    "variance": lambda x: x.var(1),
    "argmax": lambda x: (x + 1).argmax(-1),
    "softmax": lambda x: (x * 2).softmax(-1),
    "softmax of columns": lambda x: x.softmax(0),
    "log softmax": lambda x: x.log_softmax(1),
    "layer norm": lambda x: F.layer_norm(x + x.flip(0), (18,), x[0, 0], x[0, 1]),
    "group norm": lambda x: F.group_norm(x, 1, x[0, :, 0], x[1, :, 0]).relu(),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True).relu(),
    "rms norm": rms_norm,
    "matrix times vector": lambda x: F.linear(x[0, :1], x[1], x[2, :, 0]).relu(),
    "partial write": lambda x: x[1:3, 2].copy_(x[4:6, 0].exp() * 2),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name):
    check(ONE_KERNEL[name], sample(6, 7, 18), kernels=1)


@pytest.mark.parametrize(
    "gather",
    [
        lambda x, i: (x * 2)[i].exp(),
        lambda x, i: x.gather(1, i).sum(1),
        lambda x, i: F.layer_norm(F.embedding(i, x), (11,)),
        lambda x, i: x[i, i - 9] + 1,
    ],
)
def test_a_gather_and_its_check_fuse_with_their_neighbours(gather):
    check(gather, sample(9, 11), torch.randint(0, 9, (9, 6)), kernels=1)


@pytest.mark.parametrize(
    "scatter",
    [
        lambda x, i: torch.zeros_like(x).index_add_(0, i[:, 0], x.exp() * 2),
        lambda x, i: (x + 1).scatter_add(1, i, x.sin()),
        lambda x, i: (x * 2).index_put((i[:, 0],), x.cos(), accumulate=True),
    ],
)
def test_a_scatter_is_one_kernel_after_its_base(scatter):
    check(scatter, sample(9, 11), torch.randint(0, 9, (9, 6)), kernels=2)


def test_cross_entropy_is_two_kernels():
    check(F.cross_entropy, sample(33, 50), torch.randint(0, 50, (33,)), kernels=2)


def test_forward_and_backward_fuse():
    def gradient(x):
        return torch.autograd.grad((x.tanh() * x).sum(), x)

    check(gradient, sample(40, 30).requires_grad_(), kernels=1)


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("foreach", [False, True])
def test_backward_and_an_adam_update_are_one_kernel(optimizer, foreach):
    start = sample(30, 20)

    def train(device):
        weight = start.to(device, copy=True).requires_grad_()
        update = optimizer([weight], foreach=foreach)
        with counting() as counts:
            for _ in range(3):
                update.zero_grad()
                weight.sin().sum().backward()
                update.step()
        return weight.detach(), counts

    weight, counts = train("weft")
    assert_same(weight, train("cpu")[0])
    assert (counts.kernels_launched, counts.flushes, counts.library_calls) == (3, 3, {})


def test_a_value_that_nothing_holds_is_not_computed():
    x = sample(8, 8).to("weft")
    with counting() as counts:
        (x @ x).exp()
    assert (counts.kernels_launched, counts.library_calls) == (0, {})


def test_many_pieces_are_written_one_by_one():
    check(lambda x: torch.cat([x[i : i + 2] * i for i in range(7)]), sample(9, 5), kernels=7)


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for i in range(1500):
            x = x * 0.999 + i % 3
        return x

    assert 2 <= check(chain, sample(70), rtol=1e-4, atol=0).kernels_launched <= 30


def test_a_check_sees_what_a_scatter_has_left():
    def program(x, places):
        counts = places.new_zeros(2).index_add_(0, places, torch.ones_like(places))
        return x.index_select(0, counts[:1] - 3)

    check(program, sample(4), torch.tensor([0, 1, 0, 0, 0, 1, 1]))


@pytest.mark.parametrize(
    "rows, widths, finish, kernels",
    [
        (1000, (24, 48, 17), torch.clone, 3),
        (100, (24, 48, 17), torch.clone, 1),
        (1000, (80, 8), torch.clone, 1),
        (1000, (24, 48, 17), torch.neg, 1),
    ],
)
def test_only_a_large_stored_concatenation_is_written_piece_by_piece(rows, widths, finish, kernels):
    def join(*pieces):
        return finish(torch.cat([piece * 2 for piece in pieces], -1))

    check(join, *(sample(rows, width) for width in widths), kernels=None if ON_GPU else kernels)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0)])
def test_a_concatenation_of_images_whose_layouts_differ(batch, order):
    def network(x, first, second):
        pieces = [x + 1, F.conv2d(x, first)]
        joined = torch.cat([pieces[i] for i in order], 1)
        return F.conv2d(joined, second[:, : joined.size(1)], padding=1)

    inputs = [whole_numbers(*s) for s in [(batch, 24, 33, 35), (40, 24, 1, 1), (8, 88, 3, 3)]]
    check(network, *inputs, rtol=0, atol=0)
