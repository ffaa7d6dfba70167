"""When work starts, what is counted, and how much memory a program holds."""

import dataclasses
import threading

import pytest
import torch
import torch_weft as weft
from harness import assert_same, counting, cpu_only, run_python, sample


def test_nothing_runs_until_something_needs_it():
    x = sample(10).to("weft")
    with counting() as counts:
        y = x.exp() + 1
        x.cpu()
        torch.Event(device="weft").record()
        assert (y.shape, y.stride(), weft.metrics().flushes) == ((10,), (1,), 0)
        y.cpu()
        y[3].item()
    assert (counts.ops_recorded, counts.flushes, counts.host_reads, counts.kernels_launched) == (
        2,
        1,
        3,
        1,
    )


@cpu_only
def test_sync_returns_before_the_work_is_done():
    x = torch.eye(1500).to("weft")
    with counting() as counts:
        y = x
        for _ in range(8):
            y = y @ x
        weft.sync()
        started = weft.metrics()
    assert started.flushes == 1
    assert started.kernels_launched < counts.kernels_launched == 8


def test_metrics_have_the_documented_fields_and_reset():
    x = sample(300, 300).to("weft")
    with counting():
        x.lgamma().acosh().sinh().cpu()
    metrics = weft.metrics()
    assert {field.name for field in dataclasses.fields(metrics)} == {
        "ops_recorded",
        "flushes",
        "host_reads",
        "plans_built",
        "kernels_compiled",
        "kernels_launched",
        "library_calls",
        "trace_seconds",
        "compile_seconds",
        "execute_seconds",
        "wait_seconds",
    }
    assert all(dataclasses.astuple(metrics))
    assert "3 operators became 1 kernel launches and 1 library calls" in str(metrics)
    weft.reset_metrics()
    assert not any(dataclasses.astuple(weft.metrics()))


def peak_growth(work):
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    work()
    weft.sync(wait=True)
    return torch.weft.max_memory_allocated() - before


def test_a_loop_that_never_reads_is_flushed_by_its_length():
    x = torch.zeros(8, device="weft")
    with counting() as counts:
        for _ in range(60_000):
            x += 1
    assert counts.flushes > 2
    assert x.tolist() == [60_000] * 8


def test_a_loop_that_never_reads_does_not_pile_up_its_batches():
    batch = torch.ones(1 << 20)
    total = torch.zeros((), device="weft")

    def loop():
        for _ in range(400):
            total.add_(batch.to("weft").mean())

    assert peak_growth(loop) < 150 * batch.nbytes
    assert total.item() == 400


def test_dead_buffers_are_reused():
    x = torch.eye(256).to("weft")

    def layers():
        y = x
        for _ in range(50):
            y = (y @ x).relu()
        return y.cpu()

    assert peak_growth(layers) <= 3 * x.nbytes
    fresh = torch.accelerator.memory_stats()["num_device_alloc"]
    layers()
    assert torch.accelerator.memory_stats()["num_device_alloc"] == fresh


@cpu_only
def test_freed_memory_is_reported_and_can_be_returned():
    # Earlier tests may have left packed copies.
    torch.weft.empty_cache()
    before = torch.weft.memory_allocated()
    x = torch.ones(1 << 20).to("weft")
    assert torch.weft.memory_allocated() == before + x.nbytes
    del x
    assert torch.weft.memory_reserved() >= before + (4 << 20)
    torch.weft.empty_cache()
    assert torch.weft.memory_reserved() == torch.weft.memory_allocated() == before


def test_an_update_is_in_place_where_no_reader_remains():
    x = torch.ones(1 << 20).to("weft")
    assert peak_growth(lambda: x.mul_(2).add_(1)) == 0


def test_threads_may_share_the_device():
    results = {}

    def work(number):
        x = torch.full((50, 50), float(number), device="weft")
        for _ in range(100):
            x = x + 1
            results[number] = x.mean().item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: number + 100 for number in range(4)}


def test_exit_with_work_pending_is_clean():
    result = run_python("""
        import torch, torch_weft as weft
        x = torch.ones(900, 900, device="weft")
        x.cpu()
        y = x @ x @ x
        weft.sync()
        z = y + 1
    """)
    assert (result.returncode, result.stderr) == (0, "")


def accumulate_embedding_gradients(left, right):
    table = (left @ right).requires_grad_()
    for _ in range(60):
        torch.nn.functional.embedding(torch.arange(8, device="weft"), table).sum().backward()
    return table.grad


@pytest.mark.parametrize(
    "loop",
    [
        accumulate_embedding_gradients,
        lambda left, right: sum(left @ right for _ in range(60)),
        lambda left, right: torch.stack([(left @ right)[-1].clone() for _ in range(60)]),
    ],
)
def test_fusion_does_not_keep_the_temporaries_of_a_loop(loop):
    left, right = sample(512, 2).to("weft"), sample(2, 512).to("weft")
    assert peak_growth(lambda: loop(left, right).cpu()) < 5 * 512 * 512 * 4


@cpu_only
@pytest.mark.parametrize("width, flushes", [(16, 1), (256, 2)])
def test_enough_gradients_start_before_the_optimizer_records(width, flushes):
    def train(device):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(width, width).to(device), torch.randn(64, width).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        with counting() as counts:
            for _ in range(3):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
        return model.weight.detach(), counts

    actual, counts = train("weft")
    assert counts.flushes == 3 * flushes
    assert_same(actual, train("cpu")[0])


@cpu_only
@pytest.mark.parametrize(("layers", "is_cut"), [(20, False), (300, True)])
def test_a_long_run_of_small_products_starts_during_its_backward_pass(layers, is_cut):
    inputs = sample(64, 32), sample(32, 32) / 64

    def gradients(device):
        x, weight = (t.to(device, copy=True).requires_grad_() for t in inputs)
        with counting() as counts:
            y = x
            for _ in range(layers):
                y = y + (y @ weight).tanh() / layers
            y.square().mean().backward()
        return (x.grad, weight.grad), counts

    actual, counts = gradients("weft")
    assert (counts.flushes > 2) == is_cut
    assert_same(actual, gradients("cpu")[0])


@cpu_only
def test_large_embedding_bags_get_a_head_start():
    table, indices = sample(5000, 64), torch.randint(0, 5000, (8, 500, 20))
    expected = [torch.nn.functional.embedding_bag(each, table) for each in indices]
    table, indices = table.to("weft"), indices.to("weft")
    with counting() as counts, torch.no_grad():
        actual = [torch.nn.functional.embedding_bag(each, table) for each in indices]
    assert counts.flushes == 2
    assert not counts.library_calls
    assert_same(actual, expected)
