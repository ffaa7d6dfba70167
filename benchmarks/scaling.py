"""Bounds each workload's speedup on more cores than this machine has.

Steps are cut into tasks for that many threads, but one thread runs and times them all. Each task
then counts for the thread that would be free first, and each job costs 2 microseconds. The bound
is for the executor's kernels and routines: it leaves out Python and library calls, and takes
memory to keep up. Other processes hardly disturb it. The narrow share of the work is in jobs with
fewer tasks than threads, or in none. Work that the cutting adds does not count towards the bound.

    python scaling.py                     # every workload, on 64 threads
    python scaling.py resnet_train --threads 16 --steps 10
"""

import argparse
import collections
import heapq
import importlib
import math
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

WARM_UPS = 3
RUNS = 4
JOB_NANOSECONDS = 2000


class Step(NamedTuple):
    """Times are in nanoseconds."""

    name: str
    serial: int
    jobs: list[list[int]]

    def is_library_call(self) -> bool:
        return self.name.startswith("library: ")

    def shape(self) -> tuple[str, tuple[int, ...]]:
        return self.name, tuple(map(len, self.jobs))

    def work(self, most_tasks: float = math.inf) -> int:
        return self.serial + sum(sum(job) for job in self.jobs if len(job) <= most_tasks)

    def span(self, threads: int) -> int:
        total = self.serial
        for job in self.jobs:
            free_at = [0] * threads
            for task in job:
                heapq.heapreplace(free_at, free_at[0] + task)
            total += max(free_at) + JOB_NANOSECONDS
        return total


def quickest(runs: tuple[Step, ...]) -> Step:
    """The least time of each task, since an interrupt in just one would hold up its whole job."""
    runs = tuple(run for run in runs if run.shape() == runs[0].shape())
    jobs = zip(*(run.jobs for run in runs), strict=True)
    times = [[min(task) for task in zip(*job, strict=True)] for job in jobs]
    return Step(runs[0].name, min(run.serial for run in runs), times)


def take_censuses(step: Callable[[int], Any], threads: int) -> tuple[list[Step], list[Step]]:
    """For one thread and for many, in turns."""
    import torch
    import torch_weft

    def run(count: int) -> list[Step]:
        torch.set_num_threads(count)
        torch_weft._C.start_census()
        step(0).cpu()
        torch_weft.sync(wait=True)
        return [Step(*row) for row in torch_weft._C.stop_census()]

    def least(runs: tuple[list[Step], ...]) -> list[Step]:
        alike = [run for run in reversed(runs) if len(run) == len(runs[-1])]
        return [quickest(each) for each in zip(*alike, strict=True)]

    for _ in range(WARM_UPS):
        run(1)
    uncut, cut = zip(*((run(1), run(threads)) for _ in range(RUNS)), strict=True)
    return least(uncut), least(cut)


def report(name: str, uncut: list[Step], steps: list[Step], threads: int, listed: int) -> None:
    library = sum(step.work() for step in uncut if step.is_library_call())
    alone = sum(step.work() for step in uncut) - library
    steps = [step for step in steps if not step.is_library_call()]
    work, span = sum(step.work() for step in steps), sum(step.span(threads) for step in steps)
    narrow = sum(step.work(threads - 1) for step in steps)
    print(
        f"{name:24}{alone / 1e6:9.1f}{work / 1e6:9.1f}{narrow / work:9.0%}"
        f"{min(alone, work) / span:8.1f}x{library / 1e6:12.1f}",
        flush=True,
    )
    kinds = collections.defaultdict(list)
    for step in steps:
        kinds[step.shape()].append(step)
    spans = {kind: sum(step.span(threads) for step in alike) for kind, alike in kinds.items()}
    for kind in sorted(spans, key=lambda kind: -spans[kind])[:listed]:
        alike = kinds[kind]
        own, serial = sum(step.work() for step in alike), sum(step.serial for step in alike)
        print(
            f"{spans[kind] / span:8.0%} of the span:{len(alike):4} of"
            f"{own / len(alike) / 1e3:6.0f} us,{serial / len(alike) / 1e3:4.0f} serial,"
            f"{own / spans[kind]:5.1f}x, tasks {list(kind[1])}, {kind[0][:60]}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--steps", type=int, default=0, help="list this many that take longest")
    parser.add_argument("--module", default="workloads", help="where WORKLOADS is defined")
    args = parser.parse_args()

    # However many threads are asked for, OpenMP then starts none.
    os.environ.update(OMP_THREAD_LIMIT="1", WEFT_TARGET="cpu")
    warnings.simplefilter("ignore")
    import torch

    importlib.import_module("torch_weft")
    workloads = importlib.import_module(args.module).WORKLOADS
    if unknown := set(args.names) - {*workloads, *(group for group, _ in workloads.values())}:
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(workloads)}")
    print(f"{'':24} uncut ms   cut ms   narrow    bound  library ms")
    for name, (group, build) in workloads.items():
        if args.names and not {name, group} & set(args.names):
            continue
        torch.manual_seed(0)
        torch.set_num_threads(1)
        step = build("weft", lambda f: f)
        report(name, *take_censuses(step, args.threads), args.threads, args.steps)


if __name__ == "__main__":
    main()
