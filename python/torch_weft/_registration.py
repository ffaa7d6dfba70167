"""Tells PyTorch's Python side about the device."""

import atexit

from torch.optim.optimizer import register_optimizer_step_post_hook

import torch

from . import _C, _device_module


def _end_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The end of a step is where a training loop repeats, so a cut there lets its plan repeat."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if any(parameter.device.type == "weft" for parameter in parameters):
        _C.flush()


def register() -> None:
    torch.utils.rename_privateuse1_backend("weft")
    torch._register_device_module("weft", _device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    register_optimizer_step_post_hook(_end_step)
    atexit.register(_C.drain)
