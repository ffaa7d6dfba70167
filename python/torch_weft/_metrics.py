import collections
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from . import _C


class Sync(NamedTuple):
    """The ``times`` that a ``line`` of a ``file`` started or waited for work, for one ``cause``.

    ``file`` is empty and ``line`` is 0 if no frame was the user's. ``blocks`` says whether the
    program could not go on without the work. ``flushes`` and ``wait_seconds`` are totals.
    """

    cause: str
    file: str
    line: int
    blocks: bool
    times: int
    flushes: int
    wait_seconds: float


class Cost(NamedTuple):
    """The ``runs`` and total ``seconds`` of the kernels or the library call of one ``name``."""

    name: str
    runs: int
    seconds: float


class _Details:
    """These are not fields of ``Metrics``, so that ``dataclasses.asdict`` gives plain totals."""

    syncs: tuple[Sync, ...] = ()
    kernel_costs: tuple[Cost, ...] = ()
    library_costs: tuple[Cost, ...] = ()
    compiles: tuple[str, ...] = ()
    replays: int = 0
    gathers: Mapping[str, int] = MappingProxyType({})


@dataclass(frozen=True, kw_only=True)
class Metrics(_Details):
    """Totals since the last ``reset_metrics()``. Printing it gives a report.

    Attributes:
        ops_recorded: Operators that entered the graph. Views and allocations do not.
        flushes: Times that pending work was started.
        host_reads: Copies to the host, ``item()`` calls, and reads of sizes.
        plans_built, kernels_compiled: Cache misses. Loading a kernel from disk is not one.
        kernels_launched, library_calls: Runs of generated kernels; of PyTorch's own, by operator.
        trace_seconds, wait_seconds: The program's time in recording, and in waiting.
        compile_seconds, execute_seconds: The executor's time in compiling, and in running.
        syncs: A ``Sync`` for each line and cause: first those that block, then by frequency.
        kernel_costs, library_costs: A ``Cost`` for each name, the costliest first.
        compiles: Why each of the last 64 plans and kernels was made, the oldest first.
        replays: Runs of compiled or captured graphs that dispatched no operator.
        gathers: Runs of operators that had no sharding rule and so gathered, by operator.
    """

    ops_recorded: int
    flushes: int
    host_reads: int
    plans_built: int
    kernels_compiled: int
    kernels_launched: int
    library_calls: dict[str, int]
    trace_seconds: float
    compile_seconds: float
    execute_seconds: float
    wait_seconds: float

    def __str__(self) -> str:
        from ._report import report

        return report(self)


gather_counts: collections.Counter[str] = collections.Counter()


def _costliest_first(rows: list[tuple[str, int, float]]) -> tuple[Cost, ...]:
    return tuple(sorted(map(Cost._make, rows), key=lambda cost: -cost.seconds))


def metrics() -> Metrics:
    """Returns a snapshot. It does not wait, so work that has not run yet is not counted."""
    syncs = sorted(map(Sync._make, _C.syncs()), key=lambda s: (not s.blocks, -s.times))
    library_costs = _costliest_first(_C.library_costs())
    calls = {cost.name: cost.runs for cost in sorted(library_costs)}
    snapshot = Metrics(**_C.totals(), library_calls=calls)
    vars(snapshot).update(
        syncs=tuple(syncs),
        kernel_costs=_costliest_first(_C.kernel_costs()),
        library_costs=library_costs,
        compiles=tuple(_C.compiles()),
        replays=_C.replays(),
        gathers=dict(gather_counts.most_common()),
    )
    return snapshot


def reset_metrics() -> None:
    """Sets every total to zero, once the work that has been started is done."""
    _C.drain()
    _C.reset_metrics()
    gather_counts.clear()
