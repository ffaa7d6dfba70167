"""``torch_xla.debug.profiler``, on PyTorch's profiler."""

import atexit
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _sync
from . import _execution, _runtime

_running: torch.profiler.profile | None = None
_ports: set[int] = set()


@contextlib.contextmanager
def Trace(name: str, **kwargs: object) -> Iterator[None]:
    """A region that a profile shows as ``name``, with ``kwargs``. It is a decorator too."""
    with torch.profiler.record_function(name, repr(kwargs) if kwargs else None):
        yield


@contextlib.contextmanager
def StepTrace(name: str, **kwargs: object) -> Iterator[None]:
    """A ``Trace`` that ends with a sync."""
    with Trace(name, **kwargs):
        yield
        _execution.sync()


def trace_me(scope: str) -> Callable[[Any], Any]:
    """Returns a decorator that makes each call a ``Trace`` called ``scope``."""
    return Trace(scope)


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Starts to profile this thread and the device. ``stop_trace`` writes to ``log_dir``."""
    global _running
    if _running is not None:
        raise RuntimeError("a trace is being taken already; call stop_trace first")
    os.makedirs(log_dir, exist_ok=True)
    _running = torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        on_trace_ready=torch.profiler.tensorboard_trace_handler(os.fspath(log_dir)),
    )
    _running.start()
    atexit.register(stop_trace)


def stop_trace() -> None:
    """Waits for all work, and writes the profile as a timeline for Perfetto or Chrome."""
    global _running
    if _running is None:
        raise RuntimeError("no trace is being taken; call start_trace first")
    atexit.unregister(stop_trace)
    profile, _running = _running, None
    try:
        _sync.sync(wait=True)
    finally:
        profile.stop()


def start_server(port: int, only_on_master: bool = True) -> int | None:
    """Lets ``trace_detached`` name this process by ``port``. It opens no socket."""
    if only_on_master and not _runtime.is_master_ordinal():
        return None
    _ports.add(port)
    return port


def trace_detached(
    service_addr: str,
    logdir: str,
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: int = 120,
    interval_s: int = 5,
) -> None:
    """Profiles this process for ``duration_ms``, after ``delay_ms``, both up to the next sync.

    ``service_addr`` must be "localhost" with a port of ``start_server``. The rest is ignored.
    """
    if service_addr not in {f"{host}:{p}" for host in ("localhost", "127.0.0.1") for p in _ports}:
        raise ValueError(
            f"weft profiles only the calling process, which has started no server at "
            f"{service_addr}; use start_trace and stop_trace in the process to profile"
        )

    def start() -> None:
        start_trace(logdir)
        mine = _running
        _after(duration_ms, lambda: stop_trace() if _running is mine else None)

    if delay_ms > 0:
        _after(delay_ms, start)
    else:
        start()


def _after(milliseconds: int, call: Callable[[], object]) -> None:
    """At a sync, since PyTorch's profiler has to stop on the thread that started it."""
    deadline = time.monotonic() + milliseconds / 1e3

    def poll() -> None:
        if time.monotonic() < deadline:
            _execution.add_step_closure(poll)
        else:
            call()

    _execution.add_step_closure(poll)
