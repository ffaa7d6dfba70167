import collections
from dataclasses import dataclass
from typing import NamedTuple

from . import _C


class Sync(NamedTuple):
    """The times that one line started work or waited for it, for one cause."""

    cause: str
    #: Empty, with a line of 0, if no frame was the user's.
    file: str
    line: int
    #: Whether the program could not go on without the work.
    blocks: bool
    times: int
    flushes: int
    wait_seconds: float


class Cost(NamedTuple):
    """The runs of the kernels that are named after the same operators, or of one library call."""

    name: str
    runs: int
    seconds: float


class _Details(NamedTuple):
    syncs: tuple[Sync, ...] = ()
    kernel_costs: tuple[Cost, ...] = ()
    library_costs: tuple[Cost, ...] = ()
    compiles: tuple[str, ...] = ()
    replays: int = 0
    gathers: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """Totals since the last ``reset_metrics()``. Printing it gives a report."""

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

    # Not a field, so that `dataclasses.asdict` gives plain totals.
    _details = _Details()

    @property
    def syncs(self) -> tuple[Sync, ...]:
        """Those that block come first, and then the most frequent."""
        return self._details.syncs

    @property
    def kernel_costs(self) -> tuple[Cost, ...]:
        """The costliest first."""
        return self._details.kernel_costs

    @property
    def library_costs(self) -> tuple[Cost, ...]:
        """The costliest first."""
        return self._details.library_costs

    @property
    def compiles(self) -> tuple[str, ...]:
        """Why each of the last 64 plans and kernels had to be made, the oldest first."""
        return self._details.compiles

    @property
    def replays(self) -> int:
        """Runs of graphs from ``torch.compile`` that dispatched no operator."""
        return self._details.replays

    @property
    def gathers(self) -> dict[str, int]:
        """The runs of each operator that gathered its inputs, for want of a sharding rule."""
        return dict(self._details.gathers)

    def __str__(self) -> str:
        from ._report import report

        return report(self)


_gathers: collections.Counter[str] = collections.Counter()


def note_gather(operator: str) -> None:
    _gathers[operator] += 1


def _costliest_first(rows: list[tuple[str, int, float]]) -> tuple[Cost, ...]:
    return tuple(sorted(map(Cost._make, rows), key=lambda cost: -cost.seconds))


def metrics() -> Metrics:
    """Takes a snapshot. It does not wait, so work that has not run yet is not counted."""
    syncs = sorted(map(Sync._make, _C.syncs()), key=lambda s: (not s.blocks, -s.times))
    details = _Details(
        tuple(syncs),
        _costliest_first(_C.kernel_costs()),
        _costliest_first(_C.library_costs()),
        tuple(_C.compiles()),
        _C.replays(),
        tuple(_gathers.most_common()),
    )
    calls = {cost.name: cost.runs for cost in sorted(details.library_costs)}
    snapshot = Metrics(**_C.totals(), library_calls=calls)
    object.__setattr__(snapshot, "_details", details)
    return snapshot


def reset_metrics() -> None:
    """Sets every total to zero, once the work that has been started is done."""
    _C.drain()
    _C.reset_metrics()
    _gathers.clear()
