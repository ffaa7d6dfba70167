"""A failure belongs to the thread that recorded it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, cpu_only, from_device, sample


@pytest.fixture
def elsewhere():
    """Runs a function on a second thread, which lasts for the test."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda work, *arguments: pool.submit(work, *arguments).result()


def bad_lookup():
    return torch.ones(4, device="weft")[from_device([9])]


def wait():
    weft.sync(wait=True)


@pytest.mark.parametrize("between", [lambda: None, weft.sync], ids=["one flush", "many"])
def test_independent_work_goes_on(elsewhere, between):
    shared, ours, theirs = (torch.ones(3, 3).to("weft") for _ in range(3))
    for step in range(3):
        elsewhere(theirs.add_, shared)
        if step == 1:
            elsewhere(bad_lookup)
        between()
        ours += shared @ shared
    wait()
    assert ours.tolist() == [[10] * 3] * 3
    with pytest.raises(IndexError, match="index 9"):
        elsewhere(wait)
    assert theirs.tolist() == [[3] * 3] * 3


def test_taking_turns_cuts_nothing(elsewhere):
    x, threads = sample(9).to("weft"), torch.get_num_threads()
    # As a DataLoader's thread does. The second call is for threads that start later.
    elsewhere(lambda: (torch.get_num_threads(), torch.set_num_threads(1)))
    torch.set_num_threads(threads)
    with counting() as counts:
        for _ in range(5):
            x = elsewhere(torch.sin, x + 1)
    assert (counts.flushes, counts.kernels_launched) == (1, 1)


def test_two_failures_in_one_flush_each_reach_their_thread(elsewhere):
    elsewhere(bad_lookup)
    zero = from_device([0, 0])
    zero // zero
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        wait()
    with pytest.raises(IndexError):
        elsewhere(wait)


@pytest.mark.parametrize("raised_there_first", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda y: y,
        lambda y: y.clone(),
        lambda y: y + 1,
        lambda y: y[None] @ y[None],
        lambda y: y.unique(),
        lambda y: torch.ones(1, device="weft").copy_(y),
    ],
)
def test_using_a_result_that_was_never_made_is_an_error(elsewhere, use, raised_there_first):
    result = elsewhere(bad_lookup)
    if raised_there_first:
        with pytest.raises(IndexError):
            elsewhere(wait)
    with pytest.raises(IndexError, match="index 9"):
        use(result).cpu()
    wait()
    if not raised_there_first:
        with pytest.raises(IndexError):
            elsewhere(wait)
    assert result.fill_(2).item() == 2


@pytest.mark.parametrize("written_before", [False, True])
def test_a_dropped_write_is_an_error_until_its_thread_has_had_it(elsewhere, written_before):
    x = torch.ones(1).to("weft")
    if written_before:
        x.mul_(1)
    elsewhere(lambda: x.add_(bad_lookup()))
    with pytest.raises(IndexError):
        x.item()
    with pytest.raises(IndexError):
        (x + 1).item()
    with pytest.raises(IndexError):
        elsewhere(wait)
    assert (x.item(), (x + 1).item()) == (1, 2)


@cpu_only
def test_running_out_of_memory_fails_the_thread_that_asked_for_it(elsewhere):
    x = torch.ones(3).to("weft")
    twice = x * 2
    huge = elsewhere(lambda: torch.ones(1 << 35, device="weft"))
    thrice = twice + x
    torch.weft.set_per_process_memory_fraction(0.1)
    try:
        assert thrice.tolist() == [3] * 3
        with pytest.raises(torch.OutOfMemoryError):
            elsewhere(wait)
    finally:
        torch.weft.set_per_process_memory_fraction(1)
    with pytest.raises(RuntimeError, match="has no value"):
        elsewhere(huge[0].item)


class FailsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * bad_lookup()


def trainer(device):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(6, 4).to(device), sample(5, 6).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.5)

    def step(label=1, tail=lambda logits: logits):
        optimizer.zero_grad()
        F.cross_entropy(tail(model(x)), from_device([label] * 5, device)).backward()
        optimizer.step()

    return model.weight, step


@pytest.mark.parametrize("mistake", [{"label": 4}, {"tail": FailsInBackward.apply}])
def test_backward_belongs_to_the_thread_that_called_it(elsewhere, mistake):
    (expected, eager_step), (ours, our_step), (theirs, their_step) = map(
        trainer, ["cpu", "weft", "weft"]
    )
    elsewhere(their_step)
    elsewhere(lambda: their_step(**mistake))
    for _ in range(2):
        our_step()
        eager_step()
    assert_same(ours, expected)
    with pytest.raises(IndexError):
        elsewhere(wait)
    elsewhere(their_step)
    assert_same(theirs, expected)


def test_a_thread_may_first_use_the_device_under_the_profiler(elsewhere):
    _, step = trainer("weft")

    def profiled():
        with torch.autograd.profiler.profile() as profile:
            step(tail=FailsInBackward.apply)
        with pytest.raises(IndexError):
            wait()
        return {event.name for event in profile.function_events}

    assert "aten::linear" in elsewhere(profiled)
