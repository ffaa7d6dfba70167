from dataclasses import dataclass

from . import _C

_LISTED_CALLS = 10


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

    def __str__(self) -> str:
        calls = sorted(self.library_calls.items(), key=lambda call: (-call[1], call[0]))
        lines = [
            f"{self.ops_recorded} operators became {self.kernels_launched} kernel launches "
            f"and {sum(self.library_calls.values())} library calls",
            f"flushes {self.flushes}, host reads {self.host_reads}, "
            f"plans built {self.plans_built}, kernels compiled {self.kernels_compiled}",
            f"seconds: trace {self.trace_seconds:.3f}, compile {self.compile_seconds:.3f}, "
            f"execute {self.execute_seconds:.3f}, wait {self.wait_seconds:.3f}",
            *(f"{count:8} {name}" for name, count in calls[:_LISTED_CALLS]),
        ]
        if len(calls) > _LISTED_CALLS:
            lines.append(f"{'':8} and {len(calls) - _LISTED_CALLS} other operators")
        return "\n".join(lines)


def metrics() -> Metrics:
    """Takes a snapshot. It does not wait, so work that has not run yet is not counted."""
    return Metrics(**_C.metrics())


def reset_metrics() -> None:
    """Sets every total to zero, once the work that has been started is done."""
    _C.drain()
    _C.reset_metrics()
