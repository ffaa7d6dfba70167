"""PyTorch/XLA's ways of starting work, and of forbidding that."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from .. import _C, _callbacks, _sync


class _State(threading.local):
    def __init__(self) -> None:
        self.closures: list[Callable[[], object]] = []
        self.allows_execution = True
        self.full_graphs = 0


_state = _State()
_is_eager = False
#: Whether `weft run --blocking` had asked for the same.
_blocks_anyway = False


def eager_mode(enable: bool) -> None:
    """If ``enable``, each operator outside ``compile`` runs at once, as with ``--blocking``."""
    global _is_eager, _blocks_anyway
    if enable and not _is_eager:
        _blocks_anyway = _C.set_blocking(True)
    elif _is_eager and not enable:
        _C.set_blocking(_blocks_anyway)
    _is_eager = bool(enable)


def is_eager_mode() -> bool:
    """Returns whether ``eager_mode`` is on."""
    return _is_eager


@contextlib.contextmanager
def eager_mode_context(enable: bool) -> Iterator[None]:
    """A region with ``eager_mode(enable)``."""
    before = _is_eager
    eager_mode(enable)
    try:
        yield
    finally:
        eager_mode(before)


def _refuse_if_forbidden(what: str) -> None:
    if _state.full_graphs or not _state.allows_execution:
        reason = "compile(full_graph=True)" if _state.full_graphs else "_set_allow_execution(False)"
        raise _C.UnexpectedSync(f"Unexpected execution: {what} would start work, under {reason}")


def set_allow_execution(allowed: bool) -> None:
    """Unless ``allowed``, a sync or a read in this thread raises ``UnexpectedSync``."""
    _C.add_sync_bans(_state.allows_execution - bool(allowed))
    _state.allows_execution = bool(allowed)


def get_allow_execution() -> bool:
    """Returns whether this thread may sync and read."""
    return _state.allows_execution and not _state.full_graphs


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Starts the pending work, waits for it if ``wait``, and calls the step's closures."""
    _refuse_if_forbidden("a sync")
    _sync.sync(wait)
    closures, _state.closures = _state.closures, []
    for closure in closures:
        closure()


def wait_device_ops(devices: Sequence[object] = ()) -> None:
    """Waits for all work, even if still pending, since weft's cuts are not the program's."""
    if get_allow_execution():
        _sync.sync(wait=True)
    else:
        _C.drain()


def unlazy(tensors: Iterable[torch.Tensor]) -> None:
    """Waits for all work, and so for ``tensors``."""
    _refuse_if_forbidden("unlazy")
    _sync.sync(wait=True)


def optimization_barrier_(tensors: Iterable[torch.Tensor]) -> None:
    """Cuts the graph, so that nothing is fused or moved across this line."""
    _sync.sync()


def add_step_closure(
    closure: Callable[..., object], args: Sequence[Any] = (), run_async: bool = False
) -> None:
    """Calls ``closure(*args)`` after the next sync; with ``run_async``, on another thread."""

    def call() -> object:
        return closure(*args)

    _state.closures.append((lambda: _callbacks.when_ready(call)) if run_async else call)


@contextlib.contextmanager
def _step(full_graph: bool) -> Iterator[None]:
    if get_allow_execution():
        _sync.sync()
    _state.full_graphs += full_graph
    try:
        ban = _sync.forbid_sync() if full_graph else contextlib.nullcontext()
        with eager_mode_context(False), ban:
            yield
    finally:
        _state.full_graphs -= full_graph
    if get_allow_execution():
        sync()


def compile(
    f: Callable[..., object] | None = None,
    full_graph: bool | None = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: object = None,
) -> object:
    """Wraps ``f`` or a region in syncs, and runs it each time. ``full_graph`` forbids others."""
    region = _step(bool(full_graph))
    return region if f is None else region(f)


def assume_pure(fn: Callable[..., object]) -> Callable[..., object]:
    """Returns ``fn`` under ``torch.compile``, which records it once for each shape."""
    return torch.compile(fn, backend="weft")


def step() -> object:
    """Returns a region with a sync at each end."""
    return compile()


def apply_debug_level() -> None:
    """PyTorch/XLA's level 1 explains compiles, and 2 executions too, as weft's do."""
    text = os.environ.get("PT_XLA_DEBUG_LEVEL") or (
        "2" if os.environ.get("PT_XLA_DEBUG") == "1" else "0"
    )
    if text.isdecimal():
        _C.raise_debug_level(min(int(text), 2))
    else:
        print(f"weft: PT_XLA_DEBUG_LEVEL is {text!r}, but must be 0, 1 or 2", file=sys.stderr)
