"""``xmp.spawn``: one process for each device."""

import functools
import multiprocessing.spawn
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

from .. import _device_module, _distributed

#: The names of torch_xla have to be there before the script is imported again.
_CHILD = (sys.executable, "-c", "import torch_weft.xla._processes as p; p.serve()")
_POLL_SECONDS = 0.05


def ordinal(variable: str) -> int:
    return int(os.environ.get(variable) or (dist.get_rank() if dist.is_initialized() else 0))


def world_size() -> int:
    """Returns the number of ranks in the job."""
    return (
        dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", "1"))
    )


def serve() -> None:
    preparation, call = pickle.load(sys.stdin.buffer)
    multiprocessing.spawn.prepare(preparation)
    fn, args = pickle.loads(call)
    fn(ordinal("LOCAL_RANK"), *args)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _run_ranks(count: int, job: bytes) -> None:
    shared = {
        "OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // count, 1)),
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_free_port()),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for rank in map(str, range(count)):
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            ranks.append(subprocess.Popen(_CHILD, stdin=subprocess.PIPE, env=environment))
        for process in ranks:
            assert process.stdin is not None
            with process.stdin:
                process.stdin.write(job)
        while (statuses := [process.poll() for process in ranks]) != [0] * count:
            for number, status in enumerate(statuses):
                if status:
                    raise RuntimeError(f"rank {number} ended with status {status}")
            time.sleep(_POLL_SECONDS)
    finally:
        for process in ranks:
            process.kill()
            process.wait()


def spawn(
    fn: Callable[..., object],
    args: Sequence[object] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls ``fn(index, *args)`` in ``nprocs`` ranks, or else ``CPU_NUM_DEVICES``, or one.

    Under ``torchrun`` the ranks exist already, and it starts none.
    """
    count = int(os.environ.get("CPU_NUM_DEVICES", "1")) if nprocs is None else nprocs
    if count < 1 or not join:
        raise ValueError(f"expected nprocs >= 1 and join=True, but got {count} and {join}")
    if count == 1 or "RANK" in os.environ:
        fn(ordinal("LOCAL_RANK"), *args)
        return
    preparation = multiprocessing.spawn.get_preparation_data("rank")
    # It belongs to multiprocessing's own connections, and refuses to be pickled elsewhere.
    del preparation["authkey"]
    _run_ranks(count, pickle.dumps((preparation, pickle.dumps((fn, tuple(args))))))


def launch(
    fn: Callable[..., object],
    args: Sequence[object] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Calls ``fn(index, *args)`` as ``spawn`` does, or only here if ``debug_single_process``."""
    spawn(fn, args, 1 if debug_single_process else None)


class MpModelWrapper:
    """Holds a ``model`` that was made before ``spawn``. Each rank has a copy of its own."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def to(self, device: torch.device | str) -> torch.nn.Module:
        """Returns the model on ``device``, with the weights of rank 0."""
        model = self._model.to(device)
        if world_size() > 1:
            # Each rank has imported the script again, and so has drawn other weights.
            _distributed.ensure_group()
            for tensor in (*model.parameters(), *model.buffers()):
                dist.broadcast(tensor.detach(), 0)
        return model


def _rendezvous(url: str, **options: object) -> object:
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ:
        return dist.rendezvous("env://", **options)  # type: ignore[arg-type]
    return iter([(dist.HashStore(), 0, 1)])


@functools.cache
def _store() -> dist.Store:
    """Leaves the process group for the script to make. Rank 0 serves it while it is kept."""
    if dist.is_initialized():
        return dist.distributed_c10d._get_default_store()
    store: dist.Store = next(dist.rendezvous("env://"))[0]
    return store


def share_random_state() -> None:
    """A program for one process expects one stream of draws, as for its initial weights."""
    for name, generator in (("cpu", torch), ("weft", _device_module)):
        key = f"weft/random/{name}"
        if ordinal("RANK") == 0:
            _store().compare_set(key, "", bytes(generator.get_rng_state().tolist()).hex())
        state = bytes.fromhex(_store().get(key).decode())
        generator.set_rng_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))


def register_backend() -> None:
    """For ``init_process_group("xla", init_method="xla://")``."""
    dist.Backend.register_backend("xla", _distributed.make_backend, devices=["weft", "cpu"])
    dist.register_rendezvous_handler("xla", _rendezvous)
