"""``torch_xla.debug.metrics``, over weft's own."""

from collections.abc import Collection

from .._metrics import metrics


def counters() -> dict[str, int]:
    now = metrics()
    return {
        "UncachedCompile": now.plans_built,
        "CachedCompile": max(now.flushes - now.plans_built, 0),
        **now.library_calls,
    }


def _times() -> dict[str, tuple[int, float]]:
    now = metrics()
    reads = sum(sync.wait_seconds for sync in now.syncs if sync.cause.startswith("a read"))
    return {
        "LazyTracing": (now.ops_recorded, now.trace_seconds),
        "CompileTime": (now.plans_built, now.compile_seconds),
        "ExecuteTime": (now.flushes, now.execute_seconds),
        "TransferFromDeviceTime": (now.host_reads, reads),
    }


def counter_names() -> list[str]:
    """Returns the names of the counters that are not zero: of plans, and of library calls."""
    return [name for name, value in counters().items() if value]


def counter_value(name: str) -> int | None:
    """Returns the counter ``name``, or ``None`` if it is zero or unknown."""
    return counters().get(name) or None


def metric_names() -> list[str]:
    """Returns the names of the times that have been measured."""
    return [name for name, (count, _) in _times().items() if count]


def metric_data(name: str) -> tuple[int, float, tuple[()]] | None:
    """Returns the count and total nanoseconds of ``name``, or ``None``. No samples are kept."""
    count, seconds = _times().get(name, (0, 0.0))
    return (count, seconds * 1e9, ()) if count else None


def short_metrics_report(
    counter_names: Collection[str] | None = None, metric_names: Collection[str] | None = None
) -> str:
    """Returns the times and counters that are not zero, or those among them that are named.

    Library calls are always listed.
    """
    lines = []
    for name, (count, seconds) in _times().items():
        if count and (not metric_names or name in metric_names):
            total = f"{seconds * 1e3:.3f}ms"
            lines += [f"Metric: {name}", f"  TotalSamples: {count}", f"  Accumulator: {total}"]
    for name, value in counters().items():
        if value and (not counter_names or name in counter_names or "::" in name):
            lines += [f"Counter: {name}", f"  Value: {value}"]
    return "".join(f"{line}\n" for line in lines)


def metrics_report() -> str:
    """Returns all the times and counters, and then weft's own report."""
    return f"{short_metrics_report()}\n{metrics()}"


def executed_fallback_ops() -> list[str]:
    """Returns the operators that ran as library calls."""
    return list(metrics().library_calls)
