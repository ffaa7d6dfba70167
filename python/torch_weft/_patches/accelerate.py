"""Accelerate. It finds the device, its generator and its types through ``torch.accelerator``."""

import os
from typing import Any

import torch

from .. import _C, _device_module
from ._table import Original, wraps
from .host_tensors import accept_host_calls, admit_host_tensors, device_of


@wraps("accelerate.state", "PartialState.__init__", since="1.16")
def serve_host_programs(initialize: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    """A program that was written for the CPU mixes host tensors with its prepared batches."""
    initialize(self, *args, **kwargs)
    if self.device.type == "weft":
        admit_host_tensors()


@wraps("accelerate.accelerator", "Accelerator.prepare_model", since="1.16")
def keep_model_callable(
    prepare: Original, self: Any, model: torch.nn.Module, *args: Any, **kwargs: Any
) -> Any:
    """A program that was written for the CPU expects host tensors of its prepared model."""
    was_on_host = device_of(model).type == "cpu"
    prepared = prepare(self, model, *args, **kwargs)
    if was_on_host and device_of(model).type == "weft":
        accept_host_calls(model)
        accept_host_calls(prepared)
    return prepared


@wraps("accelerate.state", "PartialState._prepare_backend", since="1.16")
def join_ranks(choose: Original, self: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
    """With no back end known for the device, each rank of a job trains alone on all the data."""
    chosen, kind = choose(self, cpu, *args, **kwargs)
    is_rank = int(os.environ.get("LOCAL_RANK", -1)) != -1
    is_on_weft = not cpu and (self.device or self.default_device).type == "weft"
    if not (is_rank and is_on_weft and kind == "NO" and chosen in (None, "weft")):
        return chosen, kind
    self.device = torch.device("weft", _device_module.current_device())
    # The one kind of job that assumes nothing about its device.
    return "weft", type(kind).MULTI_CPU


@wraps("accelerate.utils.dataclasses", "DynamoBackend._missing_", since="1.16")
def name_the_backend(find: Original, cls: Any, value: object) -> Any:
    """`torch_compile_backend="weft"` is refused. On weft, the default back end is weft's."""
    return cls.INDUCTOR if value == "WEFT" else find(cls, value)


@wraps("accelerate.utils.modeling", "get_max_memory", since="1.16")
def count_memory_once(measure: Original, max_memory: Any = None) -> Any:
    """Weft's memory on the CPU is the host's. Counted twice, it ends before the disk is used."""
    budgets = measure(max_memory)
    if max_memory is None and _C.shares_host_memory() and 0 in budgets and "cpu" in budgets:
        budgets[0] = min(budgets[0], budgets.pop("cpu"))
    return budgets


@wraps("accelerate.big_modeling", "dispatch_model", since="1.16")
def keep_dispatched_callable(
    dispatch: Original, model: Any, device_map: Any, *args: Any, **kwargs: Any
) -> Any:
    """A model that is dispatched to one device, and not to several, refuses host tensors."""
    is_asked = any(str(place).startswith("weft") for place in device_map.values())
    model = dispatch(model, device_map, *args, **kwargs)
    if device_of(model).type == "weft" and not is_asked:
        admit_host_tensors()
        accept_host_calls(model)
    return model
