"""Composite operators for which weft has kernels of its own, such as ``lstm`` and ``max_pool1d``.

Those only compose them in another way. Tracing should take them apart as it does for the CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ._table import Original, wraps

_Key = torch._C.DispatchKey


def _is_composite_on_cpu(op: Any) -> bool:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    name = op.name()
    return (
        name.startswith("aten::")
        and has_kernel(name, _Key.CompositeImplicitAutograd)
        and not has_kernel(name, _Key.CPU)
    )


@wraps("torch.utils._python_dispatch", "autograd_would_have_decomposed", since="2.11")
def decompose(would_have: Original, op: Any, arguments: Sequence[object], /) -> object:
    """Exported programs keep operators such as ``lstm_cell``, which ONNX cannot translate."""
    if would_have(op, arguments):
        return True
    first = next(a for a in arguments if isinstance(a, torch.Tensor))
    return first.device.type == "weft" and _is_composite_on_cpu(op)


@wraps("torch._ops", "resolve_key", since="2.11")
def prefer_decompositions(resolve: Original, op: Any, key: Any, /) -> object:
    """ONNX export fixes an LSTM's length, for it cannot trace a loop in its place."""
    if (
        key in (_Key.AutogradPrivateUse1, _Key.PrivateUse1)
        and op is torch.ops.aten.lstm.input
        and key not in op.py_kernels
    ):
        return _Key.CompositeImplicitAutograd
    return resolve(op, key)
