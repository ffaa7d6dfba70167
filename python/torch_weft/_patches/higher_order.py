"""Higher-order operators, which dispatch in Python and have no fallbacks."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .. import _control_flow
from ._table import Undo, edits, undo_all
from .host_tensors import ADMISSION_KEY

AUTOCAST_KEY = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
DEVICE_KEY = torch._C.DispatchKey.PrivateUse1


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


def _record_with(op: Any, record: Callable[..., object]) -> Undo:
    """Gives an operator a kernel for the device. What that declines goes to PyTorch's own."""

    def kernel(*args: object, **kwargs: object) -> object:
        results = record(*args, **kwargs)
        if results is not None:
            return results
        return op.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd](*args, **kwargs)

    op.py_impl(DEVICE_KEY)(kernel)
    return lambda: (op.py_kernels.pop(DEVICE_KEY), op._dispatch_cache.clear())


@edits("torch._higher_order_ops.scan", since="2.11")
def record_scan(module: ModuleType) -> Undo:
    """``scan`` would record its body once for each step."""
    return _record_with(module.scan_op, _control_flow.scan)


@edits("torch._higher_order_ops.while_loop", since="2.11")
def record_while_loop(module: ModuleType) -> Undo:
    """``while_loop`` would wait for its condition before each trip."""
    stacking = module.while_loop_stack_output_op
    return undo_all(
        [
            _record_with(module.while_loop_op, _control_flow.while_loop),
            _record_with(stacking, _control_flow.while_loop_stack_output),
        ]
    )


@edits("torch._higher_order_ops.cond", since="2.11")
def record_cond(module: ModuleType) -> Undo:
    """``torch.cond`` would wait for its predicate."""
    return _record_with(module.cond_op, _control_flow.cond)
