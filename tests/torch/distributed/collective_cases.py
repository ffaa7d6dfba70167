"""For two ranks. See test_collectives.py."""

import copy
import os
import time
from datetime import timedelta

import pytest
import ranks
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch_weft as weft
from harness import ON_GPU, assert_same, counting, from_device
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def own(rank, device, *sizes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(1, 9, sizes, generator=generator).to(dtype).to(device)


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
    x = [[make(2), make(1, 3)] for _ in range(2)]
    dist.all_gather_coalesced(x, [make(2) * 2, make(1, 3)])
    yield x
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


def case_lists_of_uneven_sizes(rank, _):
    parts = [torch.zeros(n, 2, device="weft") for n in (0, 3)]
    with weft.forbid_sync():
        dist.all_gather(parts, own(rank, "weft", 3 * rank, 2))
        terms = [own(rank, "weft", n) for n in (1, 4)]
        dist.reduce_scatter(total := torch.empty_like(terms[rank]), terms)
    assert_same(parts, [own(r, "cpu", 3 * r, 2) for r in range(2)])
    assert_same(total, own(0, "cpu", 1 + 3 * rank) + own(1, "cpu", 1 + 3 * rank))


def case_each_rank_multiplies_by_its_own_factor(rank, _):
    expected = own(0, "cpu", 4) * 0.5 + own(1, "cpu", 4) * 1.5
    for factor in (rank + 0.5, torch.tensor([rank + 0.5], device="weft")):
        op = dist._make_nccl_premul_sum(factor)
        x, y, z = (own(rank, "weft", 4, dtype=torch.bfloat16) for _ in range(3))
        with counting() as counts, weft.forbid_sync():
            dist.all_reduce(x, op)
            dist.reduce(y, 1, op)
            dist.reduce_scatter_tensor(part := torch.empty_like(z[:2]), z, op)
        assert counts.flushes == sum(counts.library_calls.values()) == 3
        given = own(rank, "cpu", 4)
        wanted = [expected, expected if rank else given, given, expected.chunk(2)[rank]]
        assert_same([x, y, z, part], [t.bfloat16() for t in wanted])


def case_coalescing_covers_both_devices(rank, _):
    for device in ("weft", "cpu"):
        x, y = torch.ones(2, 3, device=device), torch.full((2,), rank, device=device)
        with dist._coalescing_manager(device=torch.device(device), async_ops=True) as batch:
            dist.all_reduce(x[0])
            dist.all_reduce(x[1, :2])
            dist.broadcast(y, 1, async_op=True)
        batch.wait()
        assert (x.tolist(), y.tolist()) == ([[2, 2, 2], [2, 2, 1]], [1, 1])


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
        ranks.wait_for(folder / "went on")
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
    ranks.wait_for(folder / "printed")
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
        (lambda: dist.all_reduce(x.long(), dist._make_nccl_premul_sum(2.0)), ValueError, "PREMUL"),
        (lambda: dist.all_gather([x[:1], x[:2]], x), ValueError, "but got 4"),
        (lambda: dist.all_gather_coalesced([[x]], [x]), ValueError, "each of 2 ranks"),
        (lambda: dist.all_gather_coalesced([[x], [x[:1]]], [x]), ValueError, "expected 4"),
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
        ranks.wait_for(folder / "timed out")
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


def case_ddp_never_waits_for_the_device(rank, _):
    class Backwards(nn.ModuleList):
        """Its gradients come in another order than the first buckets expect."""

        def forward(self, x):
            return self[0](self[1](x)) if rank == 0 or len(self) == 2 else self[2](x)

    def gradients(device, count, **options):
        torch.manual_seed(0)
        model = Backwards(nn.Linear(3, 3) for _ in range(count)).to(device)
        wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-5, **options)
        with weft.forbid_sync():
            for _ in range(3):
                wrapped(own(rank, device, 2, 3)).sum().backward()
        return [p.grad for p in model.parameters()], wrapped._has_rebuilt_buckets

    for count, options in [
        (2, {"gradient_as_bucket_view": True}),
        (3, {"find_unused_parameters": True}),
        (3, {"static_graph": True}),
    ]:
        actual, rebuilt = gradients("weft", count, **options)
        assert_same(actual, gradients("cpu", count, **options)[0])
        assert rebuilt == ("find_unused_parameters" not in options)


def case_fsdp_divides_gradients_by_any_factor(rank, _):
    model = fully_shard(nn.Linear(3, 2).to("weft"))
    model.set_gradient_divide_factor(8)
    model(own(rank, "weft", 3)).sum().backward()
    expected = (own(0, "cpu", 3) + own(1, "cpu", 3)) / 8
    assert_same(model.weight.grad.full_tensor(), expected.expand(2, 3).contiguous())


def case_sync_batch_norm_sees_the_whole_batch(rank, _):
    for sizes, share, dtype, options in [
        ((6, 3), 3, torch.float32, {}),
        ((5, 3, 2, 4), 1, torch.float32, {"momentum": 0.3}),
        ((4, 3, 5), 0, torch.bfloat16, {}),
        ((2, 3), 1, torch.float64, {"affine": False, "track_running_stats": False}),
    ]:
        whole = nn.modules.batchnorm._BatchNorm(
            3, dtype=torch.promote_types(dtype, torch.float32), **options
        )
        whole._check_input_dim = lambda _: None
        for parameter in whole.parameters():
            nn.init.normal_(parameter)
        shared = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to("weft")
        x, seed = (torch.randn(sizes) * 2 + 5).to(dtype), torch.randn(sizes).to(dtype)
        if len(sizes) == 4:
            x = x.to(memory_format=torch.channels_last)
        rows = slice(share, None) if rank else slice(share)
        part = x[rows].to("weft").requires_grad_()
        with counting() as counts, weft.forbid_sync():
            (actual := shared(part)).backward(seed[rows].to("weft"))
        (expected := whole(x.requires_grad_())).backward(seed)
        assert_same(dict(shared.named_buffers()), dict(whole.named_buffers()))
        if len(part):
            assert counts.library_calls == {"c10d::all_gather": 1, "c10d::all_reduce": 1}
            assert_same((actual, part.grad), (expected[rows], x.grad[rows]))
        for ours, theirs in zip(shared.parameters(), whole.parameters(), strict=True):
            dist.all_reduce(total := ours.grad if len(part) else torch.zeros_like(ours))
            assert_same(total, theirs.grad)


def case_sync_batch_norm_with_too_little_data(rank, _):
    norm = nn.SyncBatchNorm(3).to("weft")
    assert norm(torch.ones(0, 3, device="weft")).shape == (0, 3)
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 3, [1] * 3)
    with pytest.raises(RuntimeError, match="running_mean should contain 4 elements not 3"):
        norm(torch.ones(2, 4, device="weft"))
    with pytest.raises(RuntimeError, match="more than 1 value per channel"):
        norm(torch.ones(rank, 3, device="weft"))
        weft.sync(wait=True)
    assert norm.running_var.tolist() == [1] * 3


def case_a_monitored_barrier_names_who_is_missing(rank, folder):
    group = dist.new_group()
    dist.all_reduce(x := torch.ones(1, device="weft"), group=group)
    dist.monitored_barrier(group)
    if rank == 1:
        ranks.wait_for(folder / "missed")
    dist.all_reduce(x, group=group)
    if rank == 0:
        with pytest.raises(RuntimeError, match="Rank 1 failed to pass monitoredBarrier"):
            dist.monitored_barrier(group, timedelta(milliseconds=50))
        (folder / "missed").touch()
    assert x.item() == 4


def assert_sums_over(group, rank, members):
    for device in ("weft", "cpu"):
        dist.all_reduce(x := torch.tensor([rank + 1.0], device=device), group=group)
        assert x.item() == sum(members) + len(members)


def case_groups_shrink_and_merge(rank, folder):
    group = dist.new_group()
    if rank == 1:
        group = dist.distributed_c10d.shrink_group([0], group)
        assert_sums_over(group, rank, [1])
    store = dist.FileStore(str(folder / "merged"), 2)
    assert_sums_over(group.merge_remote_group(store, 2, timedelta(seconds=30)), rank, [0, 1])
    dist.destroy_process_group(group)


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


def case_a_group_with_a_device_splits(rank, folder):
    dist.destroy_process_group()
    device = torch.device("weft", rank % torch.weft.device_count() if ON_GPU else rank)
    dist.init_process_group(
        init_method=f"file://{folder}/bound", rank=rank, world_size=2, device_id=device
    )
    mesh = init_device_mesh("weft", (1, 2, 1))
    for dim, members in enumerate([[rank], [0, 1], [rank]]):
        assert_sums_over(mesh.get_group(dim), rank, members)
    for _ in range(2):
        assert_sums_over(again := dist.split_group(split_ranks=[[0, 1]]), rank, [0, 1])
        dist.destroy_process_group(again)
    for group in (dist.split_group(split_ranks=[[1]]), dist.new_group([1])):
        if rank == 1:
            assert_sums_over(group, rank, [1])
        else:
            assert not isinstance(group, dist.ProcessGroup)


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
    assert dist.group.WORLD._get_backend(torch.device("weft")).get_error().name == "COMM_ERROR"
    assert isinstance(work.exception(), dist.DistBackendError)
    future = work.get_future()
    for outcome in (work.wait, future.value, future.then(lambda _: 0).wait):
        with pytest.raises(dist.DistBackendError, match=failure):
            outcome()


if __name__ == "__main__":
    ranks.serve(globals())
