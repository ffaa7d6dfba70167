"""``lazy_sizes``."""

import contextlib
import importlib
from collections.abc import Iterator

from . import _C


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
