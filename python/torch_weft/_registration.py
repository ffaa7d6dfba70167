"""Tells PyTorch's Python side about the device."""

import atexit
import functools
from collections.abc import Callable

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import backend_registration

import torch

from . import _C, _device_module, _hub_kernels


def _end_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The end of a step is where a training loop repeats, so a cut there lets its plan repeat."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if any(parameter.device.type == "weft" for parameter in parameters):
        _C.flush()


def _refusing_weft(export: Callable[..., object]) -> Callable[..., object]:
    """DLPack would hand out an address that must never be dereferenced."""

    @functools.wraps(export)
    def guarded(tensor: torch.Tensor, *args: object, **kwargs: object) -> object:
        if tensor.device.type == "weft":
            raise BufferError("a weft tensor cannot be shared through DLPack; call .cpu() first")
        return export(tensor, *args, **kwargs)

    return guarded


def _choosing_as_on_cpu(adjust: Callable[..., object]) -> Callable[..., object]:
    """For a device that it does not know, the chunked loss would add up in 16 bits."""

    @functools.wraps(adjust)
    def adjusted(*args: object, **kwargs: object) -> object:
        if getattr(kwargs.get("device"), "type", None) == "weft":
            kwargs["device"] = torch.device("cpu")
        return adjust(*args, **kwargs)

    return adjusted


def register() -> None:
    backend_registration.rename_privateuse1_backend("weft")
    torch._register_device_module("weft", _device_module)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    register_optimizer_step_post_hook(_end_step)
    for name in ("__dlpack__", "__dlpack_device__"):
        setattr(torch.Tensor, name, _refusing_weft(getattr(torch.Tensor, name)))
    options = getattr(torch.nn, "LinearCrossEntropyOptions", None)
    if options is not None and hasattr(options, "_adjust"):
        options._adjust = _choosing_as_on_cpu(options._adjust)
    _hub_kernels.admit_weft()
    atexit.register(_C.finish)
