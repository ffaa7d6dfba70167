"""Higher-order operators, which dispatch in Python and have no fallbacks."""

from types import ModuleType
from typing import Any

import torch

from ._table import Undo, edits
from .host_tensors import ADMISSION_KEY

AUTOCAST_KEY = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


def _fall_through(ops: ModuleType, key: Any) -> Undo:
    """Has each one in ``torch._ops``, now and later, skip a key that it has no kernel for."""
    defaults = ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS
    defaults.append(key)
    for op in ops._higher_order_ops.values():
        if key not in op.py_kernels:
            op.fallthrough(key)

    def undo() -> None:
        defaults.remove(key)
        for op in ops._higher_order_ops.values():
            op.non_fallthrough_keys = op.non_fallthrough_keys.add(key)

    return undo


@edits("torch._ops", since="2.11")
def pass_autocast(ops: ModuleType) -> Undo:
    """Under autocast, ``torch.cond`` and other higher-order operators find no kernel."""
    return _fall_through(ops, AUTOCAST_KEY)


@edits("torch._ops", since="2.11")
def pass_host_tensors(ops: ModuleType) -> Undo:
    """After a library has chosen weft, ``torch.cond`` and its kin would find no kernel."""
    return _fall_through(ops, ADMISSION_KEY)
