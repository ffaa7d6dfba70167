"""When a program waits for the device."""

import contextlib
import importlib
from collections.abc import Iterator

from . import _C, _callbacks


def sync(wait: bool = False) -> None:
    """Starts the pending work. With ``wait``, returns when all work is done.

    No program needs this for its results, but a timing does.
    """
    if wait:
        _C.synchronize()
        _callbacks.finish()
    else:
        _C.flush()


@contextlib.contextmanager
def forbid_sync() -> Iterator[None]:
    """A region in which waiting for the device raises ``UnexpectedSync``, before anything is done.

    It covers this thread and its backward passes, and also serves as a decorator. Work may still
    start, as it does at the end of an optimizer step.
    """
    _C.add_sync_bans(1)
    try:
        yield
    finally:
        _C.add_sync_bans(-1)


@contextlib.contextmanager
def lazy_sizes() -> Iterator[None]:
    """A region in which sizes that depend on data stay symbols, and so need no wait.

    Such a size is a ``torch.SymInt``. Whatever needs its number waits for it. The region covers
    this thread and its backward passes, and also serves as a decorator.
    """
    importlib.import_module("._size_nodes", __package__)
    _C.enter_lazy_sizes()
    try:
        yield
    finally:
        _C.leave_lazy_sizes()
