import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from . import _C
from ._sync import sync

_PARTS = ("trace_seconds", "compile_seconds", "execute_seconds", "wait_seconds")
_MAX_WARMUP = 10
_MIN_RUNS, _MAX_RUNS, _BUDGET_SECONDS = 5, 200, 1.0


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Medians over ``runs`` calls, each until its work is done. Printing it gives a table.

    Attributes:
        seconds: The whole time of a call.
        trace_seconds, compile_seconds, execute_seconds, wait_seconds: Its parts, which overlap.
        spread: The interquartile range of each figure above, by its name.
        first_seconds: The first call of the warm-up, which includes compiling.
        flushes: How often the last call flushed. The flush at its end is one.
    """

    seconds: float
    trace_seconds: float
    compile_seconds: float
    execute_seconds: float
    wait_seconds: float
    spread: dict[str, float]
    runs: int
    first_seconds: float
    flushes: int

    def __str__(self) -> str:
        scale, unit = (
            (1, "s") if self.seconds >= 1 else (1e3, "ms") if self.seconds >= 1e-3 else (1e6, "us")
        )
        lines = [
            f"median and interquartile range of {self.runs} runs, with {self.flushes} flushes each"
        ]
        for name in ("seconds", *_PARTS):
            label = "total" if name == "seconds" else name.removesuffix("_seconds")
            median, spread = getattr(self, name) * scale, self.spread[name] * scale
            lines.append(f"  {label:8}{median:10.3f} +- {spread:.3f} {unit}")
        lines.append(f"  {'first':8}{self.first_seconds * scale:10.3f} {unit}")
        return "\n".join(lines)


def _measure(fn: Callable[[], object]) -> dict[str, float]:
    before = _C.totals()
    start = time.perf_counter()
    # A result that nothing holds would never be computed.
    result = fn()
    sync(wait=True)
    seconds = time.perf_counter() - start
    del result
    return {"seconds": seconds} | {
        name: total - before[name] for name, total in _C.totals().items()
    }


def _interquartile_range(values: list[float]) -> float:
    if len(values) < 2:
        return 0.0
    low, _, high = statistics.quantiles(values, method="inclusive")
    return high - low


def benchmark(
    fn: Callable[[], object], *, runs: int | None = None, warmup: int | None = None
) -> Timing:
    """Returns a ``Timing`` of ``fn()`` and its work. ``fn`` must return or keep its results.

    Unless ``warmup`` and ``runs`` fix the counts, it warms up until a call needs no new plan (3 to
    10 calls), and then runs for about a second (5 to 200 calls).
    """
    if not callable(fn):
        raise TypeError(f"benchmark takes a function, but got {type(fn).__name__}")
    if (runs is not None and runs < 1) or (warmup is not None and warmup < 0):
        raise ValueError(f"expected runs >= 1 and warmup >= 0, but got {runs} and {warmup}")
    sync(wait=True)
    # The second use of a weight packs it.
    early = [_measure(fn) for _ in range(3 if warmup is None else warmup)]
    while warmup is None and early[-1]["plans_built"] and len(early) < _MAX_WARMUP:
        early.append(_measure(fn))

    deadline = time.perf_counter() + _BUDGET_SECONDS
    samples = [_measure(fn) for _ in range(runs or _MIN_RUNS)]
    while runs is None and len(samples) < _MAX_RUNS and time.perf_counter() < deadline:
        samples.append(_measure(fn))
    series = {name: [sample[name] for sample in samples] for name in ("seconds", *_PARTS)}
    return Timing(
        **{name: statistics.median(values) for name, values in series.items()},
        spread={name: _interquartile_range(values) for name, values in series.items()},
        runs=len(samples),
        first_seconds=(early or samples)[0]["seconds"],
        flushes=int(samples[-1]["flushes"]),
    )
