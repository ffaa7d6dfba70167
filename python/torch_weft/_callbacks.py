"""``when_ready``: a queue of calls, and the thread that makes them."""

import collections
import os
import threading
from collections.abc import Callable

import torch

from . import _C

#: Each waiting call holds its tensors, so a program that outruns its logging is held back.
_MAX_WAITING = 4096

_Call = tuple[Callable[..., object], list[torch.Tensor]]


class _Queue:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        #: The first is the one that is being made.
        self._calls: collections.deque[_Call] = collections.deque()
        self._added = 0
        self._made = 0
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def add(self, call: _Call) -> None:
        if len(self._calls) >= _MAX_WAITING:
            self.finish()
        self._raise_error()
        with self._changed:
            self._calls.append(call)
            self._added += 1
            if self._thread is None:
                # Not one that Python joins before `atexit`, since only that flushes the last work.
                self._thread = threading.Thread(
                    target=self._serve, name="weft callbacks", daemon=True
                )
                self._thread.start()

    def finish(self) -> None:
        if threading.current_thread() is self._thread:
            return
        if self._calls:
            target = self._added
            _C.flush()
            with self._changed:
                self._changed.wait_for(lambda: self._made >= target)
        self._raise_error()

    def _raise_error(self) -> None:
        if self._error is not None and threading.current_thread() is not self._thread:
            error, self._error = self._error, None
            raise error

    def _serve(self) -> None:
        while True:
            try:
                _make(*self._calls[0])
            except BaseException as error:
                self._error = self._error or error
            with self._changed:
                self._calls.popleft()
                self._made += 1
                self._changed.notify_all()
                if not self._calls:
                    self._thread = None
                    return


def _make(function: Callable[..., object], tensors: list[torch.Tensor]) -> None:
    copies = [_C.copy_once_flushed(t) if t.device.type == "weft" else t for t in tensors]
    if all(copy is not None for copy in copies):
        function(*copies)


def _start_afresh() -> None:
    global _queue
    _queue = _Queue()


_queue = _Queue()
os.register_at_fork(after_in_child=_start_afresh)


def when_ready(fn: Callable[..., object], *tensors: torch.Tensor) -> None:
    """Calls ``fn`` with host copies of the tensors' present values, once those exist.

    It neither flushes nor waits. Calls are made in order, on a thread of their own, and
    ``sync(wait=True)`` and the end of the program wait for them. If one raises, so does the next
    ``when_ready`` or ``sync(wait=True)``. A call is dropped if its values are lost to a failure.
    """
    if not callable(fn):
        raise TypeError(f"when_ready takes a function first, but got {type(fn).__name__}")
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"when_ready takes tensors, but got {type(tensor).__name__}")
    _queue.add((fn, [tensor.detach().clone() for tensor in tensors]))


def finish() -> None:
    """Returns when the calls so far have been made."""
    _queue.finish()
