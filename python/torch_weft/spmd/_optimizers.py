"""Keeps optimizers working on a model of which some parameters are sharded."""

from torch.distributed.tensor import DTensor

import torch

from ._operands import whole


def place_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A partial gradient would otherwise be added up anew by each operator of the step."""
    for parameter in (p for group in optimizer.param_groups for p in group["params"]):
        grad = parameter.grad
        if not isinstance(grad, DTensor) or grad.device_mesh.device_type != "weft":
            continue
        if not isinstance(parameter, DTensor):
            parameter.grad = whole(grad)
        elif grad.placements != parameter.placements:
            parameter.grad = grad.redistribute(placements=parameter.placements)
