"""Tells PyTorch's Python side about the device."""

import atexit

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils import backend_registration

from . import _C, _callbacks, _device_module, _distributed, _failures, _patches


def _begin_step(*_: object) -> None:
    """The gradients can be computed while the optimizer's Python runs."""
    if not torch.compiler.is_dynamo_compiling():
        _C.begin_step()


def _end_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The end of a step is where a training loop repeats, so a cut there lets its plan repeat."""
    # A replayed step makes its own cut.
    if torch.compiler.is_dynamo_compiling():
        return
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if any(parameter.device.type == "weft" for parameter in parameters):
        _C.end_step()


def register() -> None:
    backend_registration.rename_privateuse1_backend("weft")
    torch._register_device_module("weft", _device_module)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    register_optimizer_step_pre_hook(_begin_step)
    register_optimizer_step_post_hook(_end_step)
    _distributed.register()
    _patches.install()
    _failures.register()
    atexit.register(_callbacks.finish)
