"""What PyTorch/XLA changes in a model's layers."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn
from torch.utils._pytree import tree_leaves

from . import _execution


def checkpoint(function: Callable[..., Any], *args: object, **options: Any) -> object:
    """PyTorch's ``checkpoint``, which is reentrant unless ``use_reentrant`` says otherwise."""
    options.setdefault("use_reentrant", True)
    return torch.utils.checkpoint.checkpoint(function, *args, **options)


def _recomputing_forward(module: Any, *args: object, **kwargs: object) -> object:
    forward = functools.partial(module._forward_to_recompute, **kwargs)
    with torch.utils.checkpoint.set_checkpoint_early_stop(False):
        return torch.utils.checkpoint.checkpoint(forward, *args, use_reentrant=False)


def checkpoint_module(module: nn.Module) -> nn.Module:
    """Has ``module`` compute its activations again for the gradient, and returns it."""
    if "_forward_to_recompute" not in vars(module):
        vars(module)["_forward_to_recompute"] = module.forward
        module.forward = types.MethodType(_recomputing_forward, module)
    return module


def xla_patched_nn_linear_forward(m: nn.Linear, input: torch.Tensor) -> torch.Tensor:
    """Applies the layer ``m`` with weft's ``linear``."""
    return nn.functional.linear(input, m.weight, m.bias)


class XLAPatchedLinear:
    """Its ``apply`` is weft's ``linear``."""

    apply = staticmethod(nn.functional.linear)


def apply_xla_patch_to_nn_linear(
    module: nn.Module, patched_function: Callable[..., Any] = xla_patched_nn_linear_forward
) -> nn.Module:
    """Returns ``module``, with ``patched_function`` as the ``forward`` of each ``Linear``."""
    for layer in module.modules():
        if type(layer).forward is nn.Linear.forward and "forward" not in vars(layer):
            layer.forward = types.MethodType(patched_function, layer)
    return module


def _cut_at_gradients(module: nn.Module, inputs: object, outputs: object) -> None:
    for output in tree_leaves(outputs):
        if isinstance(output, torch.Tensor) and output.requires_grad:
            output.register_hook(lambda grad: _execution.optimization_barrier_([grad]))


def apply_backward_optimization_barrier(m: nn.Module) -> None:
    """Cuts the graph where the backward pass reaches the module ``m``."""
    m.register_forward_hook(_cut_at_gradients)
