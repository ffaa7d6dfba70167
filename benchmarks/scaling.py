"""Bounds each workload's speedup on more cores than this machine has.

Steps are cut into tasks for that many threads, but one thread runs and times them all. Each task
then counts for the thread that would be free first, and each job costs 2 microseconds. The bound
is for the executor's kernels and routines: it leaves out Python and library calls, and takes
memory to keep up. Other processes hardly disturb it.

    python scaling.py                     # every workload, on 64 threads
    python scaling.py resnet_train --threads 16 --steps 10
"""

import argparse
import importlib
import os
import warnings
from typing import Any, NamedTuple

WARM_UPS = 3
RUNS = 2


class Row(NamedTuple):
    """All steps of one name. Times are in seconds."""

    name: str
    runs: int
    work: float
    #: With fewer tasks than threads.
    narrow_work: float
    span: float


def take_census(step: Any) -> list[Row]:
    import torch_weft

    for i in range(WARM_UPS):
        step(i).cpu()
    torch_weft.sync(wait=True)
    torch_weft._C.start_census()
    for i in range(RUNS):
        step(i).cpu()
    torch_weft.sync(wait=True)
    return [Row(*row) for row in torch_weft._C.stop_census()]


def report(name: str, rows: list[Row], listed: int) -> None:
    own = [row for row in rows if not row.name.startswith("library: ")]
    work, span = sum(row.work for row in own), sum(row.span for row in own)
    narrow = sum(row.narrow_work for row in own)
    library = sum(row.work for row in rows) - work
    print(
        f"{name:24}{work / RUNS * 1e3:9.1f}{narrow / work:9.0%}{work / span:8.1f}x"
        f"{library / RUNS * 1e3:12.1f}",
        flush=True,
    )
    for row in sorted(own, key=lambda row: -row.span)[:listed]:
        print(
            f"{row.span / span:8.0%} of the span:{row.runs // RUNS:5} of"
            f"{row.work / row.runs * 1e6:8.0f} us,{row.work / row.span:5.1f}x  {row.name[:90]}"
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
    print(f"{'':24}  work ms   narrow    bound  library ms")
    for name, (group, build) in workloads.items():
        if args.names and not {name, group} & set(args.names):
            continue
        torch.manual_seed(0)
        torch.set_num_threads(1)
        step = build("weft", lambda f: f)
        torch.set_num_threads(args.threads)
        report(name, take_census(step), args.steps)


if __name__ == "__main__":
    main()
