"""Gives ``item()`` of a ``Partial`` scalar its whole value, also if one rank alone asks.

The ranks add it up when it is made, which they all do. What is computed from it needs no peer.
"""

import torch
from torch.distributed.tensor import DTensor
from torch.utils.weak import WeakTensorKeyDictionary

from ._operands import Call, is_replicated, whole

_totals = WeakTensorKeyDictionary()


def total(tensor: DTensor) -> torch.Tensor:
    known: torch.Tensor | None = _totals.get(tensor._local_tensor)
    return whole(tensor) if known is None else known


@torch.no_grad()
def note(result: DTensor, call: Call | None = None) -> DTensor:
    is_derived = call is not None and all(
        t._local_tensor in _totals or is_replicated(t) for t in call.sharded()
    )
    _totals[result._local_tensor] = call.run_on(total) if call and is_derived else whole(result)
    return result
