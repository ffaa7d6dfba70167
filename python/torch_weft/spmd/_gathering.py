"""The way out for an operator that has no rule: every rank runs all of it."""

import warnings

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from .._metrics import gather_counts
from ._operands import Call, is_replicated, overwrite, replicated, whole


def report(call: Call) -> None:
    gather_counts[str(call.op)] += 1
    warnings.warn(
        f"weft gathers the inputs of {call.op}, which has no rule for their sharding", stacklevel=8
    )


@torch.no_grad()
def run_gathered(call: Call) -> object:
    sharded = {id(tensor): tensor for tensor in call.sharded()}
    wholes = {key: whole(tensor) for key, tensor in sharded.items()}
    result = call.run_on(lambda tensor: wholes[id(tensor)])

    originals = {}
    for target in call.written():
        value = wholes.get(id(target), target)
        originals[id(value)] = target
        if isinstance(target, DTensor) and value is not target._local_tensor:
            overwrite(target, value)
    if not all(map(is_replicated, sharded.values())):
        report(call)
    return tree_map_only(
        torch.Tensor,
        lambda t: originals[id(t)] if id(t) in originals else replicated(t, call.mesh()),
        result,
    )
