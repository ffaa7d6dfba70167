"""FlexAttention, whose operator is made of ordinary ones wherever Inductor does not compile it."""

from types import ModuleType
from typing import Any

import torch

from ._table import Original, Undo, edits, wraps

_KEY = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


@wraps("torch.nn.attention.flex_attention", "_validate_device", since="2.11")
def admit_weft(validate: Original, query: torch.Tensor, /, *others: torch.Tensor) -> None:
    """FlexAttention refuses any device that is not on its list."""
    if query.device.type != "weft":
        validate(query, *others)


@edits("torch._higher_order_ops.flex_attention", since="2.13")
def follow_autocast(module: ModuleType) -> Undo:
    """Autocast does not cast its arguments, and so its gradient fails on mixed types."""
    op, cast = module.flex_attention, module.flex_attention_autocast_cpu

    def kernel(*args: Any, **kwargs: Any) -> object:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
            return cast(*args, **kwargs)

    def undo() -> None:
        del op.py_kernels[_KEY]
        op._dispatch_cache.clear()
        op.fallthrough(_KEY)

    op.py_impl(_KEY)(kernel)
    return undo
