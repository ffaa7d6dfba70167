import contextlib
import copy
import io
import pickle
import threading

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, moved, sample
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    guard_or_true,
    statically_known_true,
)


def rows(x):
    return x[x[:, 0] > 0]


def with_count(count, length=12, width=4):
    """`rows` keeps exactly so many of its rows."""
    x = sample(length, width)
    x[:, 0] = x[:, 0].abs().add(0.1) * torch.where(torch.randperm(length) < count, 1, -1)
    return x


def assign(x):
    x, mask = x.clone(), x[:, 0] > 0
    x[mask] = x[mask].exp()
    return x


def route(x):
    """Each row goes to one of three experts."""
    result, choice = torch.zeros_like(x), x[:, :3].argmax(1)
    for expert in range(3):
        (chosen,) = torch.where(choice == expert)
        result.index_add_(0, chosen, F.gelu(F.linear(x[chosen], x[expert : expert + 4], x[9])))
    return result


def in_place(x):
    y = rows(x) * 1
    y[:, 1] = 3
    return y.mul_(2).add_(x[0]).relu_()


def same_mask(x):
    mask = x[:, 0] > 0
    return F.cross_entropy(x[mask], x.argmin(1)[mask], reduction="sum")


PROGRAMS = {
    "softmax": lambda x: rows(x).softmax(-1).mean(),
    "pointwise": lambda x: (y := rows(x)).sin() * y + x[1] - torch.where(y > 0, y, 2),
    "reductions": lambda x: (y := rows(x)).sum(0) + y.amax(1).sum() + y.logsumexp(1).sum(),
    "views": lambda x: rows(x).t().unsqueeze(0).permute(2, 0, 1).squeeze(1).reshape(-1, 2) * 2,
    "flatten": lambda x: rows(x).flatten().view(-1, 2, 2).transpose(1, 2).contiguous().flatten(1),
    "slices": lambda x: (
        (y := rows(x))[1:, ::2].sum() + y[:5].sum() + y[-3:, 1].sum() + y[:-1:2].sum()
    ),
    "cat": lambda x: torch.cat([rows(x), x[:2], rows(-x).exp()]),
    "stack": lambda x: torch.stack([y := rows(x), y * 2], 1),
    "products": lambda x: (y := rows(x)).t() @ (y @ y.t()).tanh() @ y + (y @ x[0]).sum(),
    "layers": lambda x: F.layer_norm(F.linear(rows(x), x[:6], x[:6, 0]), (6,)),
    "split": lambda x: torch.mul(*(y := rows(x)).split([1, 3], 1)) + sum(y.unbind(1))[:, None],
    "twice": lambda x: rows(rows(x)[:, 1:]),
    "indexing": lambda x: (y := rows(x))[y[:, 1].argsort()].gather(1, y.argmax(1, True)),
    "elements": lambda x: x[x > 0].sum() + x.masked_select(x[0] > 0).sum(),
    "assignment": assign,
    "route": route,
    "in place": in_place,
    "same mask": same_mask,
    "number": lambda x: (
        (y := rows(x)) / (y.shape[0] + 1) + torch.arange(y.size(0), device=x.device)[:, None]
    ),
    "new tensors": lambda x: rows(x).new_ones(rows(x).shape[0], 3).sum() * x[: rows(x).shape[0]],
    "repeat_interleave": lambda x: x.repeat_interleave((x[:, 0] > 0).long() * 2, 0),
}


def with_backward(function, x):
    result = function(x)
    (result * result).sum().backward()
    return result, x.grad


@pytest.mark.parametrize("count", [0, 1, 2, 7, 12])
@pytest.mark.parametrize("name", PROGRAMS)
def test_records_with_its_gradient_and_does_not_wait(name, count):
    x = with_count(count).requires_grad_()
    ours = moved(x, "weft")
    with counting() as counts, weft.lazy_sizes(), weft.forbid_sync():
        actual = with_backward(PROGRAMS[name], ours)
    assert counts.flushes == 1
    assert_same(actual, with_backward(PROGRAMS[name], x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[x > 1].unique(return_inverse=True, return_counts=True),
        lambda x: x[:, 0].bincount(minlength=9) + 1,
        lambda x: x[x > 1].bincount(x[x > 1].float()),
        lambda x: torch.repeat_interleave(x[0]),
    ],
)
def test_each_counting_operator_gives_a_symbol(function):
    x = torch.randint(0, 5, (6, 7))
    with weft.lazy_sizes(), weft.forbid_sync():
        actual = function(x.to("weft"))
        first = actual if isinstance(actual, torch.Tensor) else actual[0]
        assert isinstance(first.shape[0], torch.SymInt)
    assert_same(actual, function(x))


def test_backward_may_come_after_the_region():
    x = with_count(5).requires_grad_()
    ours = moved(x, "weft")
    with weft.lazy_sizes():
        loss = rows(ours).softmax(-1).var()
    loss.backward()
    assert_same(ours.grad, torch.autograd.grad(rows(x).softmax(-1).var(), x)[0])


def test_operators_fuse_and_a_new_count_compiles_nothing():
    def step(count):
        x = with_count(count, 3000, 40).to("weft")
        with counting() as counts, weft.lazy_sizes():
            y = rows(x)
            for _ in range(20):
                y = y.sin() + 1
            total = y.sum(1).sum()
            del y
        return counts, total

    step(900)
    counts, _ = step(1700)
    assert (counts.kernels_compiled, counts.library_calls) == (0, {})
    assert counts.kernels_launched < 12


def test_memory_follows_the_real_size():
    x, wide = with_count(3, 100_000, 1).to("weft"), torch.ones(1, 5000).to("weft")
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    with weft.lazy_sizes():
        product = rows(x) @ wide
    weft.sync(wait=True)
    assert torch.weft.max_memory_allocated() - before < 8 << 20
    assert product.shape == (3, 5000)


@pytest.fixture
def kept():
    """Five rows, whose count is a symbol."""
    x = with_count(5)
    with weft.lazy_sizes():
        return rows(x.to("weft")), rows(x)


def test_what_is_known_needs_no_wait(kept):
    with weft.forbid_sync():
        u = kept[0].shape[0]
        assert all([u >= 0, u == u, u <= 12, u != 13, u - 3 == u - 3, u - 3 < u, u - 3 >= -3])
        assert all([2 * u - u == u, (4 * u + 4) // 4 == u + 1, 6 * u % 3 == 0, -u <= 0, u * u >= 0])
        assert kept[0].numel() == 4 * u
        assert not any([u < 0, u > 12, u + 1 == u, torch.sym_min(u, 3) > 3])
        for unsure in (u > 3, u - 3 >= 0, u == 5, (u > 1) & (u < 9)):
            assert not guard_or_false(unsure)
            assert guard_or_true(unsure)
            assert not statically_known_true(unsure)
        assert statically_known_true(u - 3 < 10)


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def as_data(y):
    holder = y.new_zeros(1)
    holder.data = y
    return holder


NEEDS = [
    len,
    lambda y: int(y.shape[0]),
    lambda y: bool(y.shape[0] > 4),
    lambda y: str(y.shape),
    lambda y: f"{y.shape[0]} {y.shape[0]:3d}",
    lambda y: list(range(y.shape[0])),
    lambda y: {y.shape[0]: 1}[5],
    lambda y: (
        y.shape[0] / 2,
        y.shape[0] * 0.5,
        y.shape[0] ** 2,
        abs(y.shape[0] - 9),
        y.shape[0] >> 1,
    ),
    lambda y: pickle.loads(pickle.dumps(y.shape[0])),
    lambda y: str(y[:, 1:].sum(1))[:30],
    lambda y: y.tolist(),
    lambda y: y.untyped_storage().nbytes(),
    lambda y: (y.cpu(), y.stride(), y.detach().shape),
    lambda y: y[:, :1].squeeze(),
    lambda y: y.triu(),
    lambda y: y + torch.ones(5, 1, device=y.device),
    lambda y: F.interpolate(y[None], size=y.shape[0]),
    lambda y: torch.ones(y.shape[0], 2),
    lambda y: torch.ones(10).view(y.shape[0], -1) * y.shape[0],
    lambda y: torch.tensor(y.shape[0]),
    lambda y: list(y),
    copy.deepcopy,
    saved_and_loaded,
    as_data,
]


@pytest.mark.parametrize("need", NEEDS)
def test_what_needs_the_number_waits_and_gets_it(kept, need):
    with weft.forbid_sync(), pytest.raises(weft.UnexpectedSync, match=r"a read .*test_lazy_sizes"):
        need(kept[0])
    assert_same(need(kept[0]), need(kept[1]))


def test_a_count_of_one_broadcasts():
    x = with_count(1).requires_grad_()
    program = lambda x: rows(x) * rows(-x) + x[:11]  # noqa: E731
    with weft.lazy_sizes():
        actual = with_backward(program, moved(x, "weft"))
    assert_same(actual, with_backward(program, x))


def test_a_mask_that_was_written_to_has_a_new_count():
    x = torch.arange(6, device="weft")
    mask = x > 3
    with weft.lazy_sizes(), weft.forbid_sync():
        first = x[mask]
        mask.data[0] = True
        second = x[mask]
    assert (first.tolist(), second.tolist()) == ([4, 5], [0, 4, 5])


def test_writes_keep_their_order():
    x = torch.arange(6.0, device="weft")
    with weft.lazy_sizes(), weft.forbid_sync():
        y = x[x > 2]
        view, before = y[1:], y * 1
        x.zero_()
        view += x[0] + 10
    assert (y.tolist(), before.tolist()) == ([3, 14, 15], [3, 4, 5])


POSSIBLE_ALIASES = {
    "reshape": lambda y: y[:, :2].reshape(-1),
    "reshape_as": lambda y: y.t().reshape_as(y),
    "flatten": lambda y: y[:, 1:3].flatten(),
    "contiguous": lambda y: y.t().contiguous(),
    "ravel": lambda y: y[:, 1:].ravel(),
    "of two rows": lambda y: y[::2].reshape(-1, 2),
    "twice": lambda y: y.t().contiguous().t()[:, 1:].reshape(-1),
    "never": lambda y: y.view(-1, 2, 2).transpose(1, 2).flatten(1),
}


@pytest.mark.parametrize("count", [0, 1, 2, 3])
@pytest.mark.parametrize("name", POSSIBLE_ALIASES)
def test_writes_reach_what_eager_would_alias(name, count):
    def program(x):
        y = rows(x)
        first, second = (POSSIBLE_ALIASES[name](y) for _ in range(2))
        first[:1].add_(100)
        y.mul_(2)
        seen = y * 1, first * 1
        del y
        second.neg_()
        return first, second, *seen

    x = with_count(count)
    expected = program(x)
    for mode in (contextlib.nullcontext, torch.inference_mode):
        with mode():
            with weft.lazy_sizes(), weft.forbid_sync():
                actual = program(x.to("weft"))
            assert [t.tolist() for t in actual] == [t.tolist() for t in expected]


@pytest.mark.parametrize("count", [1, 2])
def test_a_possible_alias_outlasts_its_symbol(count):
    def program(x):
        flat = x[: rows(x).shape[0], :2].reshape(-1)
        before = flat.tolist()
        x.add_(1)
        flat[0] = 9
        return before, flat.tolist(), x

    x = with_count(count)
    with weft.lazy_sizes():
        actual = program(x.to("weft"))
    assert_same(actual, program(x))


@pytest.mark.parametrize("count", [1, 2])
def test_gradients_follow_a_write_through_a_possible_alias(count):
    def program(x):
        y = rows(x) * 1
        flat = y[:, :2].reshape(-1)
        flat.mul_(x[0, 0].item())
        y[:, 1].mul_(3)
        return torch.cat([y.flatten(), flat])

    x = with_count(count).requires_grad_()
    with weft.lazy_sizes():
        actual = with_backward(program, moved(x, "weft"))
    assert_same(actual, with_backward(program, x))


def test_a_copy_whose_base_is_gone_is_written_without_a_wait():
    x = with_count(1).requires_grad_()
    program = lambda x: rows(x).t().contiguous().relu_()  # noqa: E731
    with weft.lazy_sizes(), weft.forbid_sync():
        actual = with_backward(program, moved(x, "weft"))
    assert_same(actual, with_backward(program, x))


def test_a_check_is_assumed_and_made_at_run_time(kept):
    y, u = kept[0], kept[0].shape[0]
    with weft.forbid_sync():
        torch._check(u > 2)
        assert u - 3 >= 0
        torch._check(u > 7)
        assert u > 6
    with pytest.raises(RuntimeError, match=r"torch._check failed.* is 5 .*test_lazy_sizes"):
        weft.sync(wait=True)
    assert not u > 6
    assert_same(y, kept[1])


def test_a_check_can_join_two_symbols():
    x = with_count(5).to("weft")
    with weft.lazy_sizes(), weft.forbid_sync():
        a, b = rows(x), rows(x * 2)
        torch._check(a.shape[0] == b.shape[0])
        total = a + b
    assert_same(total, rows(x.cpu()) * 3)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda y: y[7], IndexError),
        (lambda y: y.select(0, -6), IndexError),
        (lambda y: y.view(-1, 3), RuntimeError),
        (lambda y: y[y[:, 0] < 0].amax(0), IndexError),
        (lambda y: y[torch.tensor([5], device="weft")], IndexError),
    ],
)
def test_a_mistake_raises_at_the_next_wait_and_later_writes_are_dropped(kept, mistake, error):
    weights = torch.ones(3).to("weft")
    with weft.lazy_sizes(), weft.forbid_sync():
        mistake(kept[0])
        weights.add_(1)
    with pytest.raises(error, match="test_lazy_sizes"):
        weft.sync(wait=True)
    assert weights.tolist() == [1, 1, 1]


def test_dropout_draws_from_the_seed(kept):
    def draw(seed):
        torch.manual_seed(seed)
        with weft.forbid_sync():
            return F.dropout(kept[0].new_ones(kept[0].shape[0], 999), 0.25)

    first, again, other = [result.cpu() for result in (draw(1), draw(1), draw(2))]
    assert first.equal(again)
    assert not first.equal(other)
    assert 0.22 < (first == 0).float().mean() < 0.28


def test_long_chains_of_slices_stay_quick():
    x = torch.arange(400.0)
    with weft.lazy_sizes():
        y = (ours := x.to("weft"))[ours > 9]
        for step in range(300):
            y = y[step - 390 :]
    assert_same(y, x[-91:])


def test_the_region_is_one_threads():
    x, seen = with_count(5).to("weft"), []
    with weft.lazy_sizes():
        lazy = rows(x)
        thread = threading.Thread(target=lambda: seen.extend([rows(x).shape[0], lazy.sum().item()]))
        thread.start()
        thread.join()
    assert type(seen[0]) is int
    assert seen == [5, pytest.approx(rows(x.cpu()).sum().item())]


def test_threads_with_and_without_symbols_share_the_device():
    x, totals = torch.arange(28.0).view(7, 4).to("weft"), []

    def work(region):
        for _ in range(100):
            with region():
                y = x[x[:, 0] > 13]
                totals.append(y[y > 20].sum().item())

    regions = weft.lazy_sizes, weft.lazy_sizes, contextlib.nullcontext
    threads = [threading.Thread(target=work, args=(region,)) for region in regions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [168] * 300


def test_logging_and_explaining_need_no_wait():
    x, seen = with_count(5), []
    for _ in range(20):
        with weft.lazy_sizes(), weft.forbid_sync():
            y = rows(x.to("weft"))
            sparse = x.to("weft").to_sparse()
            weft.when_ready(lambda *tensors: seen.append(tensors), y, sparse)
            assert "lazy_sizes" in weft.explain(y, sparse, file=io.StringIO()).text
        weft.sync(wait=True)
    assert_same(seen, [(rows(x), x.to_sparse())] * 20)


def test_inference_mode():
    x = with_count(4)
    with torch.inference_mode(), weft.lazy_sizes(), weft.forbid_sync():
        actual = [PROGRAMS[name](x.to("weft")) for name in ("flatten", "products", "assignment")]
    assert_same(actual, [PROGRAMS[name](x) for name in ("flatten", "products", "assignment")])


@pytest.mark.parametrize("level", [11, 3])
@pytest.mark.parametrize("again", [torch.Tensor.contiguous, lambda t: t.reshape(-1, 1)])
def test_an_alias_that_is_not_contiguous_stays_so(again, level):
    def program(device):
        grid = torch.arange(16.0).view(4, 4).to(device)
        with weft.lazy_sizes():
            kept = grid[grid[:, 0] > level]
            first = kept[:, ::3].flatten()
            second = again(first).fill_(-1)
            return kept, first, second

    assert_same(program("weft"), program("cpu"))
