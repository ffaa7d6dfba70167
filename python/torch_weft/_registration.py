"""Tells PyTorch's Python side about the device."""

import atexit
from types import ModuleType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import backend_registration

import torch

from . import _C, _callbacks, _device_module, _distributed, _failures, _patches
from ._import_hooks import when_imported


def _end_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The end of a step is where a training loop repeats, so a cut there lets its plan repeat."""
    # A replayed step makes its own cut.
    if torch.compiler.is_dynamo_compiling():
        return
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if any(parameter.device.type == "weft" for parameter in parameters):
        _C.end_step()


def _add_backend(registry: ModuleType) -> None:
    def weft(module: torch.fx.GraphModule, examples: list[object], **settings: Any) -> object:  # noqa: ANN401
        from ._compile import compile_module

        return compile_module(module, examples, **settings)

    registry.register_backend(weft)


def register() -> None:
    backend_registration.rename_privateuse1_backend("weft")
    torch._register_device_module("weft", _device_module)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    register_optimizer_step_post_hook(_end_step)
    _distributed.register()
    when_imported("torch._dynamo.backends.registry".__eq__, _add_backend)
    _patches.install()
    _failures.register()
    atexit.register(_callbacks.finish)
