"""Reporting how training goes."""

import time
from collections.abc import Mapping
from typing import Any

from . import _metrics, _runtime


class RateTracker:
    """Counts samples a second. The last ``rate`` has the weight ``smooth_factor`` in the next."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._smoothing = 0.4 if smooth_factor is None else smooth_factor
        self._total = 0.0
        self._start = time.perf_counter()
        self._last_time, self._last_total = self._start, 0.0
        self._last_rate: float | None = None

    def add(self, count: float) -> None:
        """Notes ``count`` more samples."""
        self._total += count

    def rate(self) -> float:
        """Returns the rate since the last call, smoothed."""
        total, now = self._total, time.perf_counter()
        rate = (total - self._last_total) / (now - self._last_time)
        if self._last_rate is not None:
            rate += self._smoothing * (self._last_rate - rate)
        self._last_time, self._last_total, self._last_rate = now, total, rate
        return rate

    def global_rate(self) -> float:
        """Returns the rate since the start."""
        return self._total / (time.perf_counter() - self._start)


def now(format: str = "%H:%M:%S") -> str:
    """Returns the time of day, in ``format``."""
    return time.strftime(format)


def get_summary_writer(logdir: str | None) -> object:
    """Returns PyTorch's writer for TensorBoard, or ``None`` if there is no ``logdir``."""
    if not logdir:
        return None
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(logdir)


def close_summary_writer(summary_writer: Any) -> None:
    """Closes ``summary_writer``, unless it is ``None``."""
    if summary_writer is not None:
        summary_writer.close()


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, float] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    """Gives ``summary_writer`` some numbers, and with ``write_xla_metrics`` the counters too."""
    if summary_writer is None:
        return
    counters = _metrics.counters() if write_xla_metrics else {}
    for name, value in {**(dict_to_write or {}), **counters}.items():
        summary_writer.add_scalar(name, value, global_step)


def _print_line(phase: str, device: object, **fields: object) -> None:
    given = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
    print(f"| {phase} Device={device}/{_runtime.global_ordinal()} {given} Time={now()}", flush=True)


def print_training_update(
    device: object,
    step: int,
    loss: float,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: object = None,
) -> None:
    """Prints a line about a step, and gives ``summary_writer`` the rates."""
    numbers = {"Loss": f"{loss:.5f}", "Rate": f"{rate:.2f}", "GlobalRate": f"{global_rate:.2f}"}
    _print_line("Training", device, Epoch=epoch, Step=step, **numbers)
    rates = {"examples/sec": rate, "average_examples/sec": global_rate}
    write_to_summary(summary_writer, None, rates)


def print_test_update(
    device: object, accuracy: float | None, epoch: int | None = None, step: int | None = None
) -> None:
    """Prints a line about an evaluation."""
    shown = None if accuracy is None else f"{accuracy:.2f}"
    _print_line("Test", device, Step=step, Epoch=epoch, Accuracy=shown)
