"""For two ranks. See test_collectives.py."""

import os
import time
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch_weft as weft
from harness import assert_same, counting, from_device
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks


def own(rank, device, *sizes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(1, 9, sizes, generator=generator).to(dtype).to(device)


def wait_for(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline, f"{path.name} never happened"
        time.sleep(0.01)


def every_collective(rank, device, dtype):
    make = lambda *sizes: own(rank, device, *sizes, dtype=dtype)  # noqa: E731
    ops = [dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.PRODUCT]
    ops.append(dist.ReduceOp.AVG if dtype.is_floating_point else dist.ReduceOp.BXOR)
    for op in ops:
        dist.all_reduce(x := make(5, 3) * 1, op)
        dist.reduce_scatter_tensor(y := make(2, 3), make(4, 3), op)
        dist.reduce_scatter(z := make(3), [make(3), make(3) + 1], op)
        yield x, y, z
    dist.all_reduce((x := make(4, 6))[1:3])
    dist.broadcast(y := make(7), 1)
    dist.reduce(z := make(3), 1)
    yield x, y, z[: 3 * rank]
    dist.all_gather_into_tensor(x := make(4, 3), make(2, 3))
    dist.all_gather(y := [make(3), make(3)], make(3))
    dist.gather(make(2), z := [make(2), make(2)] if rank == 0 else None, 0)
    dist.scatter(w := make(2), [make(2), make(2) * 2] if rank == 1 else None, 1)
    yield x, y, z or [], w
    dist.all_to_all_single(x := make(4, 2), make(4, 2))
    dist.all_to_all_single(y := make(2 + 4 * rank, 2), make(4, 2), [1 + 2 * rank] * 2, [1, 3])
    dist.all_reduce(z := make(0))
    yield x, y, z
    group = dist.group.WORLD
    yield functional.all_reduce(make(3), "sum", group) + 1
    yield functional.all_gather_tensor(make(2, 3), 1, group) + 1
    yield functional.reduce_scatter_tensor(make(4, 3), "sum", 0, group) + 1


def case_collectives_match_gloo_without_waiting(rank, _):
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        with counting() as counts, weft.forbid_sync():
            actual = list(every_collective(rank, "weft", dtype))
        assert_same(actual, list(every_collective(rank, "cpu", dtype)))
        assert all(name.startswith("c10d::") for name in counts.library_calls)


def case_strided_tensors_and_lists(rank, _):
    x = own(rank, "weft", 4, 6)
    dist.all_reduce(x.t()[::2])
    expected = own(rank, "cpu", 4, 6)
    expected[:, ::2] = (own(0, "cpu", 4, 6) + own(1, "cpu", 4, 6))[:, ::2]
    assert_same(x, expected)
    received = [torch.zeros(1 + rank, device=f"weft:{rank}") for _ in range(2)]
    dist.all_to_all(received, [torch.full((n,), rank + 5.0, device="weft") for n in (1, 2)])
    assert [t.tolist() for t in received] == [[5] * (1 + rank), [6] * (1 + rank)]


def case_collectives_on_one_view_follow_each_other(rank, _):
    x = torch.ones(2, 3, device="weft")
    for work in [dist.all_reduce(x[1], async_op=True) for _ in range(2)]:
        work.wait()
    assert x.tolist() == [[1] * 3, [4] * 3]


def case_types_that_gloo_lacks(rank, _):
    for dtype in (torch.int16, torch.complex64):
        dist.broadcast(x := own(rank, "weft", 4, dtype=dtype), 1)
        dist.reduce_scatter_tensor(y := torch.empty_like(x[:2]), x)
        assert_same(y, own(1, "cpu", 4, dtype=dtype).chunk(2)[rank] * 2)


def case_receiving_before_sending_is_no_deadlock(rank, _):
    whole, rows = torch.zeros(3, device="weft"), torch.zeros(2, 3, device="weft")
    works = [dist.irecv(whole, 1 - rank), dist.irecv(rows[1], 1 - rank, tag=1)]
    dist.barrier()
    works += [dist.isend(own(rank, "weft", 3) * n, 1 - rank, tag=n - 1) for n in (2, 1)]
    for work in works:
        work.wait()
    assert_same((whole, rows[1]), (own(1 - rank, "cpu", 3), own(1 - rank, "cpu", 3) * 2))
    if rank == 0:
        assert dist.recv(whole) == 1
    else:
        dist.send(whole, 0)


def case_a_transfer_blocks_only_what_reads_it(rank, folder):
    x = torch.ones(4, device="weft")
    if rank == 1:
        wait_for(folder / "went on")
    dist.all_reduce(x)
    assert (torch.ones(9, device="weft") * 3).sum().item() == 27
    (folder / "went on").touch()
    assert x.tolist() == [2] * 4


def case_a_rank_that_reads_nothing_still_takes_part(rank, folder):
    dist.all_reduce(torch.ones(3, device="weft") * 5)
    dist.all_reduce(loss := torch.ones(3, device="weft").sum())
    if rank == 0:
        assert loss.item() == 6
        (folder / "printed").touch()
    wait_for(folder / "printed")
    dist.all_reduce(loss)
    if rank == 0:
        assert loss.item() == 12
    dist.all_reduce(torch.ones(1))


def case_the_input_may_be_overwritten_at_once(rank, _):
    x, gathered = (
        torch.full((1 << 20,), rank + 1.0, device="weft"),
        torch.empty(1 << 21, device="weft"),
    )
    dist.all_gather_into_tensor(gathered, x)
    x.add_(100)
    weft.sync()
    assert gathered.view(2, -1).mean(1).tolist() == [1, 2]


def case_mistakes_are_refused_at_the_call(rank, _):
    x = torch.ones(4, device="weft")
    for mistake, error, message in [
        (lambda: dist.all_gather_into_tensor(x, x), ValueError, "expected 8 elements"),
        (lambda: dist.all_gather([x, x.long()], x), ValueError, "type"),
        (lambda: dist.all_reduce(x.long(), dist.ReduceOp.AVG), ValueError, "AVG"),
        (lambda: dist.all_to_all_single(x, x, [1, 1], [2, 2]), RuntimeError, "[Ss]plit"),
        (lambda: dist.all_reduce(x.to_sparse()), NotImplementedError, "sparse"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    dist.all_reduce(x)
    assert x.tolist() == [2] * 4


def case_a_handle_says_when_a_peer_is_late(rank, folder):
    x = torch.ones(4, device="weft")
    if rank == 1:
        wait_for(folder / "timed out")
    work = dist.all_reduce(x, async_op=True)
    if rank == 0:
        assert not (work.is_completed() or work.is_success())
        with pytest.raises(dist.DistBackendError, match="c10d::all_reduce timed out after 20 ms"):
            work.wait(timedelta(milliseconds=20))
    with weft.forbid_sync():
        assert work.wait()
        future = work.get_future().then(lambda future: future.wait()[0] * 2)
    if rank == 0:
        assert not future.done()
        (folder / "timed out").touch()
    assert work.wait(timedelta(seconds=30))
    assert (work.is_completed(), work.is_success(), work.exception()) == (True, True, None)
    assert (future.done(), future.wait().tolist()) == (True, [4] * 4)


def case_ddp_hooks_do_not_block(rank, _):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1).to("weft"))
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    loss = model(torch.full((3,), rank + 1.0, device="weft")).sum()
    with weft.forbid_sync():
        loss.backward()
    assert model.module.weight.grad.tolist() == [[1.5] * 3]


def case_a_result_reaches_a_possible_alias(rank, _):
    x = torch.arange(8.0, device="weft").view(2, 4)
    with weft.lazy_sizes():
        kept = x[x[:, 0] > 0]
        dist.all_reduce(kept[:, :2].contiguous())
    assert kept.tolist() == [[8, 10, 6, 7]]


def case_a_failed_kernel_makes_the_others_raise(rank, _):
    group = dist.new_group(timeout=timedelta(seconds=2))
    x = torch.ones(4, device="weft")[from_device([9 * rank])]
    dist.all_reduce(x, group=group)
    with pytest.raises(IndexError if rank else RuntimeError, match="collective_cases"):
        (x + 1).cpu()
    if rank == 1:
        with pytest.raises(IndexError, match="has no value"):
            dist.all_reduce(x, group=group)
        dist.all_reduce(torch.ones(1, device="weft"), group=group)
        with pytest.raises(RuntimeError, match="aborted"):
            weft.sync(wait=True)
    dist.all_reduce(y := torch.ones(1, device="weft"))
    assert y.item() == 2


def last_case_a_dead_rank_makes_the_others_raise(rank, folder):
    dist.barrier()
    if rank == 1:
        report = folder / "1.json"
        report.write_text(
            report.read_text()[:-1] + ', "last_case_a_dead_rank_makes_the_others_raise": ""}'
        )
        os._exit(0)
    failure = r"c10d::all_reduce at .*collective_cases"
    start = lambda: dist.all_reduce(torch.ones(4, device="weft"), async_op=True)  # noqa: E731
    for outcome in [
        lambda: start().wait() and weft.sync(wait=True),
        lambda: start().wait(timedelta(seconds=30)),
        lambda: start().get_future().wait(),
    ]:
        with pytest.raises(dist.DistBackendError, match=failure):
            outcome()
    work = start()
    while not work.is_completed():
        time.sleep(0.01)
    assert not work.is_success()
    assert isinstance(work.exception(), dist.DistBackendError)
    future = work.get_future()
    for outcome in (work.wait, future.value, future.then(lambda _: 0).wait):
        with pytest.raises(dist.DistBackendError, match=failure):
            outcome()


if __name__ == "__main__":
    ranks.serve(globals())
