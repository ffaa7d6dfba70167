"""Runs a module of cases in real processes, on loopback. They share one start, which is slow."""

import json
import os
import subprocess
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import ON_GPU


def start(module, count, folder, *arguments):
    shared = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": str(count),
        "PYTHONWARNINGS": "ignore",
    }
    command = [sys.executable, module.__file__, folder, *arguments]
    return [
        subprocess.Popen(command, env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(count)
    ]


def run(module, count, folder, *names):
    """Returns what went wrong on any rank, for each case. It is empty if the case passed."""
    processes = start(module, count, folder, *names)
    try:
        for process in processes:
            process.wait(300)
    finally:
        for process in processes:
            process.kill()
    reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(count)]
    return {
        name: "".join(report.get(name, "it did not end") for report in reports) for name in names
    }


def wait_until(holds, event):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, f"{event} never happened"
        time.sleep(0.01)


def wait_for(path):
    wait_until(path.exists, path.name)


def names_in(module, *prefixes):
    return [name for name in vars(module) if name.startswith(prefixes)]


def output_of(*arguments):
    """Runs a module that starts ranks itself."""
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, "-m", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def serve(cases):
    folder, *names = sys.argv[1:]
    rank, report = int(os.environ["RANK"]), {}
    path = Path(folder, f"{rank}.json")
    path.write_text("{}")
    store = f"file://{folder}/store-{os.environ['WORLD_SIZE']}"
    dist.init_process_group(
        init_method=store,
        rank=rank,
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=timedelta(seconds=40),
    )
    torch.weft.set_device(rank % torch.weft.device_count() if ON_GPU else rank)
    for name in names:
        torch.manual_seed(0)
        try:
            cases[name](rank, Path(folder))
            report[name] = ""
        except BaseException:
            report[name] = f"rank {rank}: {traceback.format_exc()}"
        path.write_text(json.dumps(report))
        if report[name]:
            # Its peers may be in the middle of a collective.
            os._exit(1)
