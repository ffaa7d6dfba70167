"""Writes a snapshot of the metrics as one screen of text."""

import contextlib
import os
import textwrap
from collections.abc import Iterator, Sequence

from ._metrics import Cost, Metrics, Sync

_WIDTH = 100
_ROWS = 4
#: Fewer than this many of something are start-up, and not a habit.
_OFTEN = 10
#: By a word in the cause of a wait. The first that matches is given.
_REMEDIES = {
    "bool": "torch.where decides on the device",
    "size": "in weft.lazy_sizes(), a size need not be read",
    "at once": "an operator with a fixed result size, or a generated one, would not",
    "": "to log a value, use weft.when_ready, or read it less often",
}


def _place(sync: Sync) -> str:
    if not sync.file:
        return "(no line)"
    path = sync.file.rpartition("site-packages" + os.sep)[2]
    with contextlib.suppress(OSError):
        path = path.removeprefix(os.getcwd() + os.sep)
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in path)
    return f"{text}:{sync.line}"


def _table(heading: str, rows: Sequence[tuple[int, float, str]]) -> Iterator[str]:
    if not rows:
        return
    more = f" (and {len(rows) - _ROWS} more)" if len(rows) > _ROWS else ""
    yield f"{'times':>8} {'seconds':>8}  {heading}{more}"
    for times, seconds, text in rows[:_ROWS]:
        yield f"{times:8} {seconds:8.3f}  {text}"


def _cost_rows(costs: Sequence[Cost]) -> list[tuple[int, float, str]]:
    limit = _WIDTH - 19
    return [
        (runs, seconds, name if len(name) <= limit else name[: limit - 3] + "...")
        for name, runs, seconds in costs
    ]


def _advice(metrics: Metrics) -> Iterator[str]:
    if metrics.ops_recorded and not metrics.flushes:
        yield "Nothing has run yet, so a timing would show recording alone. Use weft.benchmark."
    waits = (s for s in metrics.syncs if s.cause.startswith(("a read", "an op")))
    if worst := next((sync for sync in waits if sync.times >= _OFTEN), None):
        remedy = next(text for word, text in _REMEDIES.items() if word in worst.cause)
        yield f"{_place(worst)} waits for the device again and again; {remedy}."
    if metrics.gathers:
        names = ", ".join(list(metrics.gathers)[:5])
        yield f"With no sharding rule, these gathered their inputs: {names}."
    if refused := [text for text in metrics.compiles if text.startswith("not replaying")]:
        yield f"Weft is {refused[-1]}."
    plans = [text for text in metrics.compiles if text.startswith("planning")]
    if plans and metrics.plans_built >= max(_OFTEN, metrics.flushes / 2):
        yield f"Most flushes need a new plan. The last was {plans[-1]}."
    library_seconds = sum(cost.seconds for cost in metrics.library_costs)
    if library_seconds > max(0.1, metrics.execute_seconds / 2):
        yield f"Most of the work is library calls, led by {metrics.library_costs[0].name}."
    operators_are_tiny = metrics.execute_seconds < 5e-6 * metrics.ops_recorded
    if metrics.ops_recorded >= 10_000 and operators_are_tiny and not metrics.replays:
        yield 'The operators are small, so Python sets the pace. Try torch.compile(backend="weft").'


def report(metrics: Metrics) -> str:
    replays = f" and {metrics.replays} replays" if metrics.replays else ""
    lines = [
        f"{metrics.ops_recorded} operators{replays} became {metrics.kernels_launched} kernel "
        f"launches and {sum(metrics.library_calls.values())} library calls",
        f"flushes {metrics.flushes}, host reads {metrics.host_reads}, "
        f"plans built {metrics.plans_built}, kernels compiled {metrics.kernels_compiled}",
        f"seconds: trace {metrics.trace_seconds:.3f}, compile {metrics.compile_seconds:.3f}, "
        f"execute {metrics.execute_seconds:.3f}, wait {metrics.wait_seconds:.3f}",
        *_table(
            "syncs", [(s.times, s.wait_seconds, f"{_place(s)}: {s.cause}") for s in metrics.syncs]
        ),
        *_table("kernels", _cost_rows(metrics.kernel_costs)),
        *_table("library calls", _cost_rows(metrics.library_costs)),
    ]
    for text in list(_advice(metrics))[:3]:
        lines += textwrap.wrap(
            text,
            _WIDTH,
            initial_indent="advice: ",
            subsequent_indent=" " * 8,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)
