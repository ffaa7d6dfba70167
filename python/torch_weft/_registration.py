"""Tells PyTorch's Python side about the device."""

import atexit
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import backend_registration

import torch

from . import _C, _callbacks, _device_module, _distributed, _hub_kernels, _torch_timer
from ._import_hooks import when_imported

_MAX_COPIED_TO_PRINT = 2**24


def _end_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The end of a step is where a training loop repeats, so a cut there lets its plan repeat."""
    # A replayed step makes its own cut.
    if torch.compiler.is_dynamo_compiling():
        return
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if any(parameter.device.type == "weft" for parameter in parameters):
        _C.end_step()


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


def _printing_from_host(to_text: Callable[[torch.Tensor, int], str]) -> Callable[..., str]:
    """Choosing a format reads a tensor about ten times, each after some more operators."""

    @functools.wraps(to_text)
    def from_host(tensor: torch.Tensor, indent: int) -> str:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and tensor.device.type == "weft" and 0 < tensor.numel() <= _MAX_COPIED_TO_PRINT:
            tensor = tensor.cpu()
        return to_text(tensor, indent)

    return from_host


def _lend_profiler_to_executor() -> None:
    profile = torch.autograd.profiler.profile
    start, stop = profile._start_trace, profile.__exit__

    @functools.wraps(start)
    def started(self: Any) -> None:  # noqa: ANN401
        start(self)
        _C.start_profiling()

    @functools.wraps(stop)
    def stopped(self: Any, *error: object) -> object:  # noqa: ANN401
        try:
            if self.enabled:
                _C.stop_profiling()
        finally:
            stop(self, *error)
        return False

    profile._start_trace, profile.__exit__ = started, stopped  # type: ignore[method-assign]


def _tracing_convolutions_as_on_cpu(
    choose: Callable[..., torch.memory_format],
) -> Callable[..., object]:
    """For a device that it does not know, tracing takes each result to be contiguous."""

    def chosen(x: torch.Tensor, weight: torch.Tensor, backend: object) -> torch.memory_format:
        if x.device.type != "weft":
            return choose(x, weight, backend)
        formats = {torch._prims_common.suggest_memory_format(t) for t in (x, weight)}
        return next(iter(formats - {torch.contiguous_format}), torch.contiguous_format)

    return chosen


def _add_backend(registry: ModuleType) -> None:
    def weft(module: torch.fx.GraphModule, examples: list[object]) -> object:
        from ._compile import compile_module

        return compile_module(module, examples)

    registry.register_backend(weft)
    name = "_conv_determine_backend_memory_format"
    setattr(torch._C, name, _tracing_convolutions_as_on_cpu(getattr(torch._C, name)))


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
    _distributed.register()
    _lend_profiler_to_executor()
    torch._tensor_str._tensor_str = _printing_from_host(torch._tensor_str._tensor_str)
    when_imported(_hub_kernels.holds_the_check, _hub_kernels.admit_weft)
    when_imported("torch._dynamo.backends.registry".__eq__, _add_backend)
    when_imported("torch.utils.benchmark.utils.timer".__eq__, _torch_timer.adapt)
    atexit.register(_C.finish)
    atexit.register(_callbacks.finish)
