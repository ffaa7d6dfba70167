import io
import logging
import sys
import threading

import pytest
import torch
import torch_weft as weft
from harness import assert_same, counting, from_device, run_python


def here():
    return sys._getframe(1).f_lineno


def pending():
    return torch.arange(6.0, device="weft") + 1


def blocking_syncs():
    return [s for s in weft.metrics().syncs if s.blocks and s.cause != "a sync"]


READS = {
    "a read (item)": lambda t: t[0].item(),
    "a read (bool)": lambda t: 1 if t[0] == 1 else 2,
    "a read (copy to the host)": lambda t: t.tolist(),
    "a read (print)": lambda t: logging.Formatter().format(logging.makeLogRecord({"msg": t})),
    "a read (save)": lambda t: torch.save(t, io.BytesIO()),
    "an operator that runs at once (aten::_fft_r2c)": lambda t: torch.fft.rfft(t),
    "a timed event": lambda t: torch.weft.Event(enable_timing=True).record(),
}


@pytest.mark.parametrize("cause", READS)
def test_a_sync_has_its_cause_and_the_users_line(cause):
    read = READS[cause]
    with counting():
        read(pending())
    (sync,) = blocking_syncs()
    assert sync[:6] == (cause, __file__, read.__code__.co_firstlineno, True, 1, 1)


def test_flushes_that_do_not_wait_have_causes_too():
    weight = torch.ones(3, device="weft", requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    with counting() as counts:
        weight.sum().backward()
        step_line, _ = here(), optimizer.step()
        x = pending()
        for _ in range(20_000):
            budget_line, x = here(), x + 1
        sync_line, _ = here(), weft.sync()
    syncs = weft.metrics().syncs
    assert {(s.cause, s.line) for s in syncs if not s.blocks} == {
        ("an optimizer step", step_line),
        ("the budget", budget_line),
        ("a sync", sync_line),
    }
    assert sum(s.flushes for s in syncs) == counts.flushes


def test_a_read_of_a_started_value_is_a_sync_but_no_flush():
    x = pending()
    weft.sync()
    with counting():
        x.cpu()
    assert [(s.times, s.flushes) for s in blocking_syncs()] == [(1, 0)]


def with_reading_backward():
    """PyTorch's own backward formula for `prod` reads a value, with no Python frame above it."""
    return pending().requires_grad_().prod()


@pytest.mark.parametrize("on_autograds_thread", [False, True])
def test_a_sync_in_backward_is_put_down_to_its_call(on_autograds_thread):
    loss = with_reading_backward()
    with counting(), torch.autograd.set_multithreading_enabled(on_autograds_thread):
        line, _ = here(), loss.backward()
    assert {(s.file, s.line) for s in blocking_syncs()} == {(__file__, line)}


def test_the_table_of_lines_is_bounded():
    x = pending()
    with counting():
        for number in range(1100):
            eval(compile("x[0].item()", f"file{number}.py", "eval"), {"x": x})
    syncs = blocking_syncs()
    assert len(syncs) <= 1025
    assert sum(s.times for s in syncs) == 1100


@pytest.mark.parametrize("cause", READS)
def test_forbid_sync_raises_at_the_line_and_keeps_the_work(cause):
    x = pending()
    with counting() as counts:
        with weft.forbid_sync(), pytest.raises(weft.UnexpectedSync) as raised:
            READS[cause](x)
        assert weft.metrics().flushes == 0
    assert f"{cause} at {__file__}:{READS[cause].__code__.co_firstlineno}" in str(raised.value)
    assert counts.host_reads == 0
    assert x.tolist() == [1, 2, 3, 4, 5, 6]


def test_forbid_sync_does_not_depend_on_what_is_ready():
    x = pending()
    weft.sync(wait=True)
    for wait in (x.cpu, lambda: weft.sync(wait=True), torch.accelerator.synchronize):
        with weft.forbid_sync(), pytest.raises(weft.UnexpectedSync):
            wait()


@pytest.mark.parametrize("on_autograds_thread", [False, True])
@pytest.mark.parametrize("in_hook", [False, True])
def test_forbid_sync_covers_backward(in_hook, on_autograds_thread):
    loss = pending().requires_grad_().sum() if in_hook else with_reading_backward()
    if in_hook:
        loss.register_hook(lambda grad: print(grad.item()))
    threading_mode = torch.autograd.set_multithreading_enabled(on_autograds_thread)
    with threading_mode, weft.forbid_sync(), pytest.raises(weft.UnexpectedSync, match=__file__):
        loss.backward()
    assert loss.item() == (21 if in_hook else 720)


def test_forbid_sync_allows_training_and_new_tensors():
    model = torch.nn.Linear(4, 2).to("weft")
    optimizer = torch.optim.Adam(model.parameters())

    @weft.forbid_sync()
    def step():
        order = torch.randperm(8, device="weft")
        model(torch.ones(8, 4).to("weft")[order]).square().mean().backward()
        optimizer.step()
        weft.sync()

    with counting() as counts:
        for _ in range(5):
            step()
    assert counts.flushes == 5


def test_forbid_sync_nests_and_is_one_threads():
    x, seen = pending(), []
    with weft.forbid_sync():
        with weft.forbid_sync():
            other = threading.Thread(target=lambda: seen.append(x.sum().item()))
            other.start()
            other.join()
        with pytest.raises(weft.UnexpectedSync):
            x.cpu()
    assert seen == [x.sum().item()] == [21]


def test_when_ready_gives_the_values_of_that_moment_and_cuts_nothing():
    seen = []
    with counting() as counts, weft.forbid_sync():
        x = pending()
        for step in range(3):
            weft.when_ready(lambda *tensors: seen.append(tensors), x[1::2], torch.tensor(step))
            x *= 2
        assert not seen
    assert (counts.flushes, counts.host_reads) == (1, 0)
    assert all(t.device.type == "cpu" for tensors in seen for t in tensors)
    assert_same(seen, [(torch.tensor([2.0, 4, 6]) * 2**n, torch.tensor(n)) for n in range(3)])


def test_when_ready_needs_no_wait():
    called = threading.Event()
    weft.when_ready(lambda _: called.set(), pending())
    weft.sync()
    assert called.wait(60)


def test_when_ready_passes_a_callbacks_error_on_once():
    seen = []
    weft.when_ready(lambda _: 1 / 0, pending())
    weft.when_ready(seen.append, pending())
    with pytest.raises(ZeroDivisionError):
        weft.sync(wait=True)
    weft.sync(wait=True)
    assert len(seen) == 1


def test_when_ready_drops_a_call_whose_value_is_lost():
    seen, x = [], pending()
    weft.when_ready(seen.append, x)
    weft.when_ready(seen.append, x[from_device([9])])
    with pytest.raises(IndexError):
        weft.sync(wait=True)
    weft.sync(wait=True)
    assert_same(seen, [x.cpu()])


def test_when_ready_checks_its_arguments():
    with pytest.raises(TypeError, match="function first"):
        weft.when_ready(pending(), print)
    with pytest.raises(TypeError, match="takes tensors"):
        weft.when_ready(print, 1.0)


def test_when_ready_is_served_at_exit():
    result = run_python("""
        import torch, torch_weft as weft
        weft.when_ready(print, torch.ones(2, device="weft") + 1)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "tensor([2., 2.])\n", "")
