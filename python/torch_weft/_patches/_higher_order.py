"""Higher-order operators, which dispatch in Python and have no fallbacks."""

from types import ModuleType
from typing import Any

from ._table import Undo


def fall_through(ops: ModuleType, key: Any) -> Undo:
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
