"""Several GPUs in one process. The conformance checks, too, run on one that is not current."""

import copy
import io
import threading

import pytest
import torch
import torch_weft as weft
from harness import assert_same, counting, farthest_device, from_device, run_python, sample
from torch import nn

pytestmark = pytest.mark.skipif(torch.weft.device_count() < 2, reason="needs two GPUs")
FIRST, SECOND = torch.device("weft:0"), torch.device("weft:1")


@pytest.fixture(autouse=True)
def first_is_current():
    farthest_device()
    yield
    assert torch.weft.current_device() == 0


@pytest.mark.parametrize(
    "choice",
    [
        'place = "weft:1"',
        'torch.weft.set_device(1); place = "weft"',
        'import os; os.environ["LOCAL_RANK"] = "1"; place = "weft"',
        'place = torch.weft.device(1)(lambda: torch.ones(2, device="weft").device)()',
    ],
)
def test_the_gpu_of_the_first_tensor_is_the_default_of_all_threads(choice):
    result = run_python(f"""
        import concurrent.futures, torch, torch_weft
        {choice}
        layer = torch.nn.Linear(4, 4).to(place)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            x = pool.submit(torch.randn, 3, 4, device="weft").result()
        layer(x).sum().backward()
        print(layer.bias.grad.device, layer.bias.grad.tolist(), torch.weft.current_device())
        print(layer.bias.grad.to("cuda:0").to(place).device, torch.weft.memory_allocated(0))
        print(torch.ones(2).to("weft:0").device, torch.ones(2).to("weft").device)
    """)
    assert result.stdout == "weft:1 [3.0, 3.0, 3.0, 3.0] 1\nweft:1 0\nweft:0 weft:1\n", (
        result.stderr
    )


def test_a_choice_before_the_first_tensor_holds():
    result = run_python("""
        import threading, torch, torch_weft
        barrier, seen = threading.Barrier(2), {}
        def choose(index):
            torch.weft.set_device(index)
            barrier.wait()
            torch.ones(2, device="weft:0")
            seen[index] = torch.ones(2, device="weft").device.index
        other = threading.Thread(target=choose, args=(0,))
        other.start()
        choose(1)
        other.join()
        print(seen[0], seen[1])
    """)
    assert result.stdout == "0 1\n", result.stderr


def test_a_choice_is_the_threads_own():
    seen = []

    def choose():
        torch.weft.set_device(1)
        with torch.weft.device(0):
            seen.append(torch.ones(2, device="weft").device)
        seen.append(torch.ones(2, device="weft").device)

    thread = threading.Thread(target=choose)
    thread.start()
    thread.join()
    assert [*seen, torch.ones(2, device="weft").device] == [FIRST, SECOND, FIRST]
    assert (
        torch.weft.current_stream(1).device
        == torch.Generator(SECOND).clone_state().device
        == SECOND
    )


def test_work_for_another_gpu_flushes_and_nothing_else_does():
    x = sample(9, 5)
    here, there = x.to(FIRST), x.to(SECOND)
    with counting() as counts:
        results = (here + 1).exp(), (there + 2).exp().sum(0)
        assert "add+exp+sum" in str(weft.explain(results[1]))
    assert [t.device for t in results] == [FIRST, SECOND]
    assert_same(results, ((x + 1).exp(), (x + 2).exp().sum(0)))
    assert (counts.flushes, counts.kernels_launched) == (2, 2)
    assert [s.flushes for s in weft.metrics().syncs if s.cause == "work for another GPU"] == [1]


def test_copies_read_nothing_on_the_host():
    x, sparse = sample(5, 7), sample(4, 4).relu().to_sparse()
    here, entries = x.to(FIRST), sparse.to(FIRST)
    with counting() as counts:
        there = (here.t() * 2).to(SECOND, torch.float64)
        here[:, 0] = there[1]
        moved = entries.to(SECOND)
    assert counts.host_reads == 0
    assert "a copy to another GPU" in [sync.cause for sync in weft.metrics().syncs]
    assert there.device == moved.device == moved._values().device == SECOND
    x[:, 0] = (doubled := x.t() * 2)[1]
    assert_same((there, here, moved), (doubled.double(), x, sparse))


@pytest.mark.parametrize(
    "mix",
    [
        torch.add,
        torch.Tensor.add_,
        torch.mm,
        torch.linalg.solve,
        lambda a, b: a * b.sum(),
        lambda a, b: torch.cat([a, b]),
        lambda a, b: torch.neg(a, out=b),
        lambda a, b: a[b[0].long()],
        lambda a, b: a.to_sparse() @ b,
    ],
)
def test_an_operator_keeps_to_one_gpu(mix):
    here, there = torch.eye(3, device=FIRST), torch.eye(3, device=SECOND)
    with pytest.raises(RuntimeError, match=r"same device, but aten::\w+ got tensors on weft:"):
        mix(here, there)
    assert_same((here, there), (torch.eye(3), torch.eye(3)))


def test_a_single_value_to_store_may_come_from_another():
    there, value = torch.zeros(4, device=SECOND), torch.tensor(3.0).to(FIRST)
    there[0] = value
    there[torch.tensor([2]).to(SECOND)] = value + 1
    assert there.tolist() == [3, 0, 4, 0]


@pytest.mark.parametrize("compiles", [False, True])
def test_a_model_trains_across_two(compiles):
    layers, x = nn.ModuleList([nn.Linear(6, 8), nn.Linear(8, 3)]), sample(4, 6)

    def train(near, far):
        own = copy.deepcopy(layers)
        optimizer = torch.optim.Adam([*own[0].to(near).parameters(), *own[1].to(far).parameters()])

        def loss(x):
            return own[1](own[0](x).tanh().to(far)).square().mean()

        step = torch.compile(loss, backend="weft") if compiles else loss
        for _ in range(3):
            optimizer.zero_grad()
            step(x.to(near)).backward()
            nn.utils.clip_grad_norm_(own.parameters(), 0.1)
            optimizer.step()
        return own.state_dict()

    state = train(FIRST, SECOND)
    assert_same(state, train("cpu", "cpu"))
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    loaded = torch.load(file)
    assert [t.device for t in loaded.values()] == [FIRST, FIRST, SECOND, SECOND]
    assert_same(loaded, {name: t.cpu() for name, t in state.items()})


def test_a_compiled_function_is_replayed_on_each():
    function = torch.compile(lambda x: (x @ x).relu() + x.new_ones(4), backend="weft")
    x = sample(4, 4)
    for device in [FIRST, SECOND] * 2:
        result = function(x.to(device))
        assert result.device == device
        assert_same(result, (x @ x).relu() + 1)


def test_a_plain_device_in_a_compiled_function_is_the_current_one():
    function = torch.compile(lambda x: (x + 1, torch.ones(3, device="weft")), backend="weft")
    assert [t.device for t in function(torch.ones(2, device=SECOND))] == [SECOND, FIRST]


def test_a_backward_pass_with_a_thread_for_each():
    here, there = (torch.ones(3, device=d, requires_grad=True) for d in (FIRST, SECOND))
    function = torch.compile(lambda x: sum(x * n for n in range(20)).sum(), backend="weft")
    chain = here
    for _ in range(3000):
        chain = chain.neg()
    loss = function(there) + chain.sum().to(SECOND)
    with torch.autograd.set_multithreading_enabled(True):
        loss.backward()
    assert (here.grad.tolist(), there.grad.tolist()) == ([1] * 3, [190] * 3)


def test_threads_on_two_gpus_at_once():
    results = {}

    def count(device):
        total = torch.zeros(3, device=device)
        for _ in range(50):
            total += device.index + 1
        results[device] = total.tolist()

    threads = [threading.Thread(target=count, args=(d,)) for d in (FIRST, SECOND)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {FIRST: [50] * 3, SECOND: [100] * 3}


def test_a_failure_on_one_drops_the_later_work_on_both():
    before, after = torch.zeros(2).to(FIRST), torch.zeros(2).to(FIRST)
    there, index = torch.ones(2).to(SECOND), from_device([7], SECOND)
    with pytest.raises(IndexError, match="index 7"):
        before += 1
        there[index]
        after += 1
        weft.sync(wait=True)
    assert (before.tolist(), after.tolist()) == ([1, 1], [0, 0])


def test_sizes_that_depend_on_data():
    x, y = sample(20), sample(20)
    here, there = x.to(FIRST), y.to(SECOND)
    with weft.lazy_sizes():
        with weft.forbid_sync():
            ours, theirs = here[here > 0] * 2, there[there > 0] * 2
            total = theirs.sum()
        torch._check(ours.shape[0] + theirs.shape[0] != 39)
        zeros = there.new_zeros(ours.shape[0]) + total
        moved = theirs.to(FIRST)
    assert [t.device for t in (ours, zeros, moved)] == [FIRST, SECOND, FIRST]
    expected = torch.zeros(int((x > 0).sum())) + (y[y > 0] * 2).sum()
    assert_same((ours, zeros, moved), (x[x > 0] * 2, expected, y[y > 0] * 2))


def test_draws_do_not_depend_on_the_gpu():
    draws = []
    for device in (FIRST, SECOND):
        torch.manual_seed(3)
        draws.append([torch.randn(9, device=device), torch.randperm(9, device=device)])
    assert_same(draws[1], [t.cpu() for t in draws[0]])


def test_memory_is_counted_for_each():
    weft.sync(wait=True)
    before = [torch.weft.memory_allocated(i) for i in range(2)]
    there = torch.ones(1000).to(SECOND)
    assert [torch.weft.memory_allocated(i) - before[i] for i in range(2)] == [0, 4000]
    assert there.resize_(2000)[:1000].sum().item() == 1000
    assert there.set_().untyped_storage().device == SECOND
