"""What Python has to do about errors that are raised late, or never."""

import atexit
import gc
import multiprocessing.util
import os
import sys
from collections.abc import Callable

import torch
from torch.utils._pytree import tree_leaves

from . import _C


def forget_undone(is_undone: Callable[[torch.Tensor], bool]) -> None:
    """Drops the gradients and optimizer state that were made after a failure.

    Eager would have raised before it made them, and the next step makes them afresh. Nothing lists
    the tensors and optimizers that exist, and keeping a list would cost every step.
    """

    def must_go(value: object) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        if hasattr(value, "__tensor_flatten__"):
            return any(must_go(getattr(value, name)) for name in value.__tensor_flatten__()[0])
        return is_undone(value)

    objects = gc.get_objects()
    kinds = set(map(type, objects))
    optimizers = {kind for kind in kinds if issubclass(kind, torch.optim.Optimizer)}
    tensors = {kind for kind in kinds if issubclass(kind, torch.Tensor)}
    with torch._C.DisableTorchFunction():
        for each in objects:
            if type(each) in tensors and each.is_leaf and must_go(each.grad):
                each.grad = None
            elif type(each) in optimizers:
                # A wrapper keeps its state in the optimizer that it wraps.
                state = vars(each).get("state", {})
                for parameter, values in list(state.items()):
                    if any(map(must_go, tree_leaves(values))):
                        del state[parameter]


def _finish() -> None:
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _C.finish()


def _close_child() -> None:
    _finish()
    if _C.report_unseen_failures():
        sys.stdout.flush()
        os._exit(1)


def _watch_child(_: object) -> None:
    """A child that multiprocessing has forked ends without running the exit handlers."""
    multiprocessing.util.Finalize(None, _close_child, exitpriority=-sys.maxsize)


def register() -> None:
    atexit.register(_finish)
    multiprocessing.util.register_after_fork(_C, _watch_child)
    if multiprocessing.parent_process() is not None:
        _watch_child(None)
