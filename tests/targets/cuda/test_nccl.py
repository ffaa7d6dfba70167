"""Two processes on loopback, with a GPU each. The emulator's stand-in for NCCL counts calls."""

import contextlib
import sys
import time

import pytest
import ranks
import torch
import torch.distributed as dist
import torch_weft as weft
from harness import EMULATED, assert_same

if EMULATED:
    from weft_emulated_nccl import count_collectives

pytestmark = pytest.mark.skipif(torch.weft.device_count() < 2, reason="needs two GPUs")


@contextlib.contextmanager
def in_nccl(count):
    """That many of the block's collectives go to NCCL."""
    weft.sync(wait=True)
    before = count_collectives() if EMULATED else None
    yield
    weft.sync(wait=True)
    assert not EMULATED or count_collectives() - before == count


def own(rank, count, device="weft", dtype=torch.float32):
    return (torch.arange(count) + 10 * rank + 1).to(dtype).to(device)


def each_kind(rank, device):
    dist.all_reduce(a := own(rank, 4, device), dist.ReduceOp.AVG)
    dist.reduce(b := own(rank, 4, device), 1, dist.ReduceOp.MAX)
    dist.broadcast(c := own(rank, 4, device), 1)
    dist.all_gather_into_tensor(d := own(rank, 4, device), own(rank, 2, device))
    dist.reduce_scatter_tensor(e := own(rank, 2, device), own(rank, 4, device))
    dist.gather(own(rank, 2, device), f := None if rank else list(own(0, 4, device).chunk(2)), 0)
    dist.scatter(g := own(rank, 2, device), list(own(1, 4, device).chunk(2)) if rank else None, 1)
    h = own(rank, 2 + 4 * rank, device)
    dist.all_to_all_single(h, own(rank, 4, device), [1 + 2 * rank] * 2, [1, 3])
    dist.all_reduce(empty := own(rank, 0, device))
    return a, b[: 4 * rank], c, d, e, f or [], g, h, empty


def case_each_collective_stays_on_the_gpu(rank, _):
    with in_nccl(9), weft.forbid_sync():
        actual = each_kind(rank, "weft")
    assert_same(actual, each_kind(rank, "cpu"))


def case_what_nccl_lacks_passes_through_the_host(rank, _):
    with in_nccl(0):
        dist.all_reduce(x := own(rank, 2, dtype=torch.int64), dist.ReduceOp.BXOR)
        dist.reduce_scatter_tensor(y := own(0, 1, dtype=torch.int16), own(rank, 2, dtype=y.dtype))
        works = [dist.irecv(z := own(0, 2), 1 - rank), dist.isend(own(rank, 2), 1 - rank)]
        assert all(work.wait() for work in works)
    assert (x.tolist(), y.item()) == ([1 ^ 11, 2 ^ 12], 12 + 2 * rank)
    assert_same(z, own(1 - rank, 2, "cpu"))


def case_only_the_stream_waits_for_a_late_peer(rank, folder):
    x, gathered = own(rank, 4), own(0, 8)
    if rank == 1:
        ranks.wait_for(folder / "went on")
    work = dist.all_gather_into_tensor(gathered, x, async_op=True)
    x.mul_(3)
    assert_same(x, own(rank, 4, "cpu") * 3)
    assert rank == 1 or not work.is_completed()
    work.wait()
    tripled = gathered * 3
    weft.sync()
    time.sleep(0.2)  # A kernel that did not wait would have run by now.
    (folder / "went on").touch()
    assert tripled.tolist() == [3, 6, 9, 12, 33, 36, 39, 42]


def case_a_sync_outlasts_the_collective_and_its_memory(rank, _):
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    time.sleep(0.2 * rank)
    work = dist.broadcast(own(rank, 1000), 0, async_op=True)
    work.wait()
    weft.sync(wait=True)
    assert work.is_completed()
    del work
    assert torch.weft.memory_allocated() == before


def case_a_group_keeps_to_its_first_gpu(rank, _):
    with in_nccl(1):
        dist.all_reduce(x := own(rank, 2, "weft:0"))
    assert (x.device.index, x.tolist()) == (0, [12, 14])


def case_ranks_that_share_a_gpu_use_gloo(rank, _):
    with in_nccl(0):
        dist.all_reduce(x := own(rank, 2, "weft:0"), group=dist.new_group())
    assert x.tolist() == [12, 14]


def case_one_rank_can_turn_nccl_off(rank, _):
    with pytest.MonkeyPatch.context() as patch:
        if rank == 1:
            patch.setitem(dist.Backend.default_device_backend_map, "cuda", "gloo")
        group = dist.new_group()
    with in_nccl(0):
        dist.all_reduce(x := own(rank, 2), group=group)
    assert x.tolist() == [12, 14]


def test_collectives_between_gpus(tmp_path):
    module = sys.modules[__name__]
    failures = ranks.run(module, 2, tmp_path, *ranks.names_in(module, "case_"))
    assert not any(failures.values()), next(filter(None, failures.values()))


if __name__ == "__main__":
    ranks.serve(globals())
