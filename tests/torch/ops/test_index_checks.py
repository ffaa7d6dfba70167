"""An index whose data the host has is checked at the call, and then needs no check in the graph."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, cpu_only, from_device, sample


def has_check():
    with contextlib.redirect_stdout(None):
        return " = Check " in weft.explain().text


USES = {
    "index": lambda x, i: x[i],
    "negative index": lambda x, i: x[-i - 1],
    "embedding": lambda x, i: F.embedding(i, x),
    "select columns": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "put": lambda x, i: x.index_put_((i,), x[0] * 2, accumulate=True),
    "scatter": lambda x, i: x.scatter_(0, i[:, None], 5.0),
    "scatter reduce": lambda x, i: x.scatter_reduce(0, i[:, None], x, "amax"),
    "add": lambda x, i: x.index_add_(0, i, x * 2),
    "labels": lambda x, i: F.cross_entropy(x, i),
    "16-bit labels": lambda x, i: F.nll_loss(x.bfloat16(), i),
    "bags": lambda x, i: F.embedding_bag(i.view(2, 2), x),
    "reduce": lambda x, i: x.index_reduce(0, i, x * 2, "amax"),
    "complex": lambda x, i: torch.view_as_complex(x.view(4, 2, 2)).gather(0, i[:, None]),
    "divisor": lambda x, i: i % (i - 99),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_bad_index_raises_at_the_call_and_a_good_one_is_not_checked_again(use):
    x, bad, good = sample(4, 4), torch.tensor([0, 1, 99, 2]), torch.tensor([0, 1, 3, 2])
    with pytest.raises((IndexError, RuntimeError)) as expected:
        use(x.clone(), bad)
    ours = x.to("weft")
    with weft.forbid_sync():
        with pytest.raises(expected.type) as raised:
            use(ours, bad.to("weft"))
        actual = use(ours, good.to("weft"))
    assert "later" not in str(raised.value) and not has_check()
    assert_same(actual, use(x, good))


STEPS = [
    lambda r, t: t.t(),
    lambda r, t: t[r.randrange(len(t)) :],
    lambda r, t: t[:, :: r.randint(1, 3)],
    lambda r, t: t.flip(r.randrange(2)),
    lambda r, t: t.reshape(1, -1),
    lambda r, t: t[:1].expand(3, -1),
    lambda r, t: t.contiguous(),
    lambda r, t: t.to(r.choice([torch.int16, torch.int32])).long(),
    lambda r, t: F.pad(t, (r.randint(0, 2), 1), value=r.randint(-1, 20)),
    lambda r, t: torch.cat([t, torch.full_like(t, r.randint(0, 20))], r.randrange(2)),
    lambda r, t: t + r.randint(-3, 3),
    lambda r, t: t + torch.arange(t.shape[1], device=t.device) // 2,
    lambda r, t: t * 2 % r.randint(5, 30),
    lambda r, t: t.clamp(max=r.randint(5, 20)),
    lambda r, t: t.masked_fill(t > r.randint(5, 20), 0),
    lambda r, t: t[torch.tensor([r.randrange(len(t)), 0]).to(t.device)],
    lambda r, t: written(t.clone(), r.randint(0, 20)),
    lambda r, t: (t - r.randint(0, 20)).abs(),
    lambda r, t: F.pad(t.float(), (0, 1), value=r.randint(0, 20)).long(),
    lambda r, t: (weft.sync(), t)[1],
]


def written(tensor, value):
    tensor[::2, -1] = value
    return tensor


@pytest.mark.parametrize("seed", range(8))
def test_what_comes_of_host_data_acts_as_in_eager(seed):
    def outcome(number, device):
        r = random.Random(number)
        ids = torch.randint(0, 16, (4, 5), generator=torch.Generator().manual_seed(number))
        ids = ids.to(device)
        for step in r.choices(STEPS, k=r.randint(1, 4)):
            ids = step(r, ids)
        try:
            result = F.embedding(ids, torch.arange(32.0).view(16, 2).to(device))
        except IndexError:
            return "error"
        assert not has_check()
        return result.tolist()

    numbers = range(12 * seed, 12 * seed + 12)
    assert [outcome(n, "weft") for n in numbers] == [outcome(n, "cpu") for n in numbers]


@pytest.mark.parametrize("ignored", [-100, 255])
@pytest.mark.parametrize("count", [6, 5000])
def test_an_ignored_label_hides_no_bad_one(ignored, count):
    logits, labels = sample(count, 4).to("weft").requires_grad_(), torch.randint(4, (count,))
    labels[0] = ignored
    F.cross_entropy(logits, labels.to("weft"), ignore_index=ignored).backward()
    assert not has_check()
    for bad in (-1, 4):
        labels[-1] = bad
        with pytest.raises(IndexError, match=f"Target {bad} is out of bounds"):
            F.cross_entropy(logits, labels.to("weft"), ignore_index=ignored)


@pytest.mark.parametrize("join", [torch.stack, torch.nn.utils.rnn.pad_sequence])
def test_a_batch_of_many_rows_is_known(join):
    table, rows = torch.ones(10, device="weft"), [torch.arange(5).to("weft") for _ in range(300)]
    assert table[join(rows)] is not None and not has_check()
    rows[3] = rows[3] + 6
    with pytest.raises(IndexError, match="index 10"):
        table[join(rows)]


def test_a_write_that_an_ended_thread_missed_proves_nothing():
    table, ids = torch.ones(4, device="weft"), torch.tensor([9]).to("weft")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (table[from_device([7])], ids.fill_(1), weft.sync()))
    with pytest.raises(IndexError, match="index 7"):
        ids.cpu()
    with pytest.raises(IndexError, match="index 9"):
        table[ids].item()


@cpu_only
def test_labels_that_came_as_floats_are_known_too():
    logits = sample(2, 4).to("weft")
    with pytest.raises(IndexError, match="Target 4"):
        F.cross_entropy(logits, torch.tensor([1.0, 4.5]).to("weft").long())


def test_the_range_of_a_large_value_outlives_a_flush():
    ids = torch.arange(20_000, device="weft") % 7
    weft.sync()
    result = torch.ones(7, device="weft")[ids]
    assert not has_check() and result.sum().item() == 20_000


def test_a_clamped_index_needs_no_data():
    result = torch.arange(4, device="weft")[from_device([9, -9]).clamp(0, 3)]
    assert not has_check() and result.tolist() == [3, 0]


@cpu_only
def test_an_index_that_was_computed_raises_at_the_call_once_it_has_been_waited_for():
    table, ids = torch.ones(4, device="weft"), from_device([1, 9])
    weft.sync(wait=True)
    with pytest.raises(IndexError, match="index 9"):
        table[ids]
    # The graph stays what it would be without the wait.
    assert table[ids[:1]] is not None and has_check()


def test_a_write_that_was_dropped_proves_nothing():
    table, ids = torch.ones(4, device="weft"), torch.tensor([9]).to("weft")
    table[from_device([7])]
    ids.fill_(1)
    with pytest.raises(IndexError, match="index 7"):
        weft.sync(wait=True)
    with pytest.raises(IndexError, match="index 9"):
        table[ids].item()


def test_a_replay_checks_its_arguments_at_the_call():
    lookup = torch.compile(lambda table, ids: F.embedding(ids + 1, table), backend="weft")
    table = sample(4, 2).to("weft")
    with counting():
        assert_same(lookup(table, torch.tensor([2]).to("weft")), table[3:].cpu())
        with pytest.raises(IndexError, match="index 4"):
            lookup(table, torch.tensor([3]).to("weft"))
        assert weft.metrics().replays == 1


def test_a_bad_task_spares_the_others():
    table = torch.ones(10, 4).to("weft")
    with ThreadPoolExecutor(1) as pool:
        tasks = [pool.submit(lambda i=i: table[torch.tensor([i]).to("weft")]) for i in (1, 99, 2)]
    assert isinstance(tasks[1].exception(), IndexError)
    assert [task.result().sum().item() for task in tasks[::2]] == [4, 4]
