"""``torch.autocast("weft")``."""

from types import ModuleType

import torch

from .. import _C
from ._higher_order import fall_through
from ._table import Undo, edits

_KEY = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


@edits("torch", since="2.11")
def default_type_in_threads(torch: ModuleType) -> Undo:
    """In each new thread autocast means float16, which overflows where the CPU does not."""
    functions = torch.get_autocast_dtype, torch.set_autocast_dtype, torch.set_autocast_enabled
    return _C.give_threads_autocast_type(*functions)


@edits("torch._ops", since="2.11")
def pass_higher_order_operators(ops: ModuleType) -> Undo:
    """Under autocast, ``torch.cond`` and other higher-order operators find no kernel."""
    return fall_through(ops, _KEY)
