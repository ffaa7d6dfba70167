"""PyTorch's profiler."""

from typing import Any

from .. import _C
from ._table import Original, wraps


@wraps("torch.autograd.profiler", "profile._start_trace", since="2.11")
def lend_to_executor(start: Original, self: Any) -> None:
    """The profiler watches only the thread that starts it, and so misses every kernel."""
    start(self)
    _C.start_profiling()


@wraps("torch.autograd.profiler", "profile.__exit__", since="2.11")
def take_from_executor(stop: Original, self: Any, *error: object) -> bool:
    """The profiler stops before the work of its block has run."""
    try:
        if self.enabled:
            _C.stop_profiling()
    finally:
        stop(self, *error)
    return False
