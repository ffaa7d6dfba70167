"""Keeps optimizers working on a model of which some parameters are sharded."""

from collections.abc import Mapping

from torch.distributed.tensor import DTensor

import torch

from ._holders import instances_of
from ._operands import whole


def replace_parameters(successors: Mapping[torch.Tensor, torch.Tensor]) -> None:
    for optimizer in instances_of(torch.optim.Optimizer):
        for group in vars(optimizer).get("param_groups", ()):
            for position, old in enumerate(group["params"]):
                if old in successors:
                    group["params"][position] = successors[old]
                    if old in optimizer.state:
                        optimizer.state[successors[old]] = optimizer.state.pop(old)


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
