"""Tensors in other processes: forks, queues, pipes, pools and a DataLoader's workers."""

import multiprocessing
import os
import signal
import traceback

import pytest
import torch
import torch_weft as weft
from harness import ON_GPU, assert_same, counting, cpu_only, run_python, sample
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|DataLoader will create|Sparse invariant)")

#: In seconds. Only a hang takes this long.
PATIENCE = 100


def in_child(function):
    """Fails unless `function` returns in a forked process."""
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        try:
            function()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def through_pipe(value):
    near, far = multiprocessing.Pipe()
    with near, far:
        near.send(value)
        return far.recv()


@pytest.mark.parametrize(
    "share",
    [
        torch.Tensor.share_memory_,
        lambda x: x.untyped_storage().share_memory_(),
        lambda x: x._typed_storage()._share_memory_(),
        lambda x: nn.ParameterList([x]).share_memory(),
    ],
)
def test_sharing_is_refused(share):
    x = torch.ones(3, device="weft")
    with pytest.raises(RuntimeError, match="cannot be in shared memory"):
        share(x)
    assert not x.is_shared() and not x.untyped_storage().is_shared()
    assert x.cpu().share_memory_().is_shared()


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x * 2,
        lambda x: x.t(),
        lambda x: x[:0],
        lambda x: x.bfloat16().requires_grad_(),
        lambda x: nn.Parameter(x),
        lambda x: nn.Parameter(x.long(), requires_grad=False),
        lambda x: torch.complex(x, x).conj(),
        lambda x: x.relu().to_sparse(),
    ],
)
def test_a_pipe_carries_a_value(make):
    x = sample(300, 200)
    sent = make(x.to("weft"))
    received = through_pipe(sent)
    assert_same(received.detach(), make(x).detach())
    for aspect in (type, lambda t: t.device, lambda t: t.requires_grad, lambda t: t.is_leaf):
        assert aspect(received) == aspect(sent)
    received.detach().zero_()
    assert_same(sent.detach(), make(x).detach())


class Marked(torch.Tensor):
    pass


def test_a_pipe_carries_storages_subclasses_and_tied_weights():
    x = torch.arange(4, dtype=torch.uint8, device="weft")
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to("weft")
    model[1].weight = model[0].weight
    storage, marked, copy = through_pipe((x.untyped_storage(), x.as_subclass(Marked), model))
    assert storage.device == marked.device == x.device and type(marked) is Marked
    assert storage.tolist() == marked.tolist() == [0, 1, 2, 3]
    assert copy[1].weight is copy[0].weight and torch.equal(copy[0].weight, model[0].weight)


def test_a_view_goes_without_the_rest_of_its_storage():
    row = through_pipe(torch.ones(1000, 4, device="weft")[7])
    assert row.untyped_storage().nbytes() == row.nbytes


def test_a_tensor_inside_a_graph_is_refused_as_in_eager():
    with pytest.raises(RuntimeError, match="non-leaf"):
        through_pipe(torch.ones(2, device="weft", requires_grad=True) * 2)


@cpu_only
def test_a_child_computes_with_values_that_were_ready_running_and_pending():
    x = sample(400, 400) / 20
    ready = x.to("weft")
    running = ready @ ready @ ready
    weft.sync()
    pending = running.tanh()

    def compute():
        with counting() as counts:
            total = pending + running * x.to("weft")
        assert counts.kernels_launched == 1
        torch.testing.assert_close(total.cpu(), (x @ x @ x).tanh() + x @ x @ x * x)
        ready.zero_()
        in_child(lambda: assert_same((ready + 1).sum(), torch.tensor(160_000.0)))

    in_child(compute)
    assert_same((ready, pending), (x, (x @ x @ x).tanh()))


@cpu_only
def test_a_pool_takes_and_returns_tensors():
    rows = torch.arange(6.0, device="weft").view(3, 2) * 2
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(torch.neg, rows.unbind()).get(PATIENCE)
    assert torch.equal(torch.stack(results), -rows)


def batches_of(dataset, **options):
    return list(DataLoader(dataset, num_workers=2, timeout=PATIENCE, **options))


@cpu_only
@pytest.mark.parametrize("batch_size", [3, None])
@pytest.mark.parametrize("is_ready", [False, True])
def test_forked_workers_give_the_batches(is_ready, batch_size):
    x = sample(8, 5)
    dataset = TensorDataset(x.to("weft") * 2, torch.arange(8, device="weft"))
    if is_ready:
        weft.sync(wait=True)
    batches = batches_of(dataset, batch_size=batch_size, multiprocessing_context="fork")
    assert {t.device.type for batch in batches for t in batch} == {"weft"}
    assert_same(batches, list(DataLoader(TensorDataset(x * 2, torch.arange(8)), batch_size)))


def test_a_spawned_worker_gives_the_batches():
    x = sample(8, 5)
    loader = DataLoader(
        x.to("weft"), 8, num_workers=1, timeout=PATIENCE, multiprocessing_context="spawn"
    )
    assert_same(list(loader), [x])


@cpu_only
def test_workers_may_be_the_first_to_run_anything():
    result = run_python("""
        import torch, torch_weft
        for rows in torch.arange(4.0, device="weft") * 2, torch.arange(4.0, device="weft"):
            print([b.tolist() for b in torch.utils.data.DataLoader(rows, 2, num_workers=2)])
    """)
    assert result.stdout == "[[0.0, 2.0], [4.0, 6.0]]\n[[0.0, 1.0], [2.0, 3.0]]\n", result.stderr


@cpu_only
def test_an_error_in_a_workers_data_reaches_the_loop():
    table = torch.ones(4, device="weft")

    def look_up(numbers):
        return table[(table[:1] * (numbers[0] + 9)).exp2().long()]

    with pytest.raises(IndexError, match="out of bounds"):
        batches_of(range(2), collate_fn=look_up, multiprocessing_context="fork")


@cpu_only
def test_a_batch_that_cannot_be_sent_raises_in_the_loop():
    rows = torch.ones(2, 2, device="weft", requires_grad=True)
    with pytest.raises(RuntimeError, match="non-leaf"):
        batches_of(rows, batch_size=None, multiprocessing_context="fork")


@pytest.mark.skipif(not ON_GPU, reason="the CPU survives a fork")
@pytest.mark.parametrize("batch_size", [2, None])
def test_forked_workers_are_told_to_spawn_on_a_gpu(batch_size):
    rows = torch.ones(4, 2).to("weft")
    with pytest.raises(RuntimeError, match="multiprocessing_context='spawn'"):
        batches_of(rows, batch_size=batch_size, multiprocessing_context="fork")
