"""Accelerate. It finds the device, its generator and its types through ``torch.accelerator``."""

import os
from typing import Any

import torch

from .. import _device_module
from ._host_calls import accept_host_calls, device_of
from ._table import Original, wraps
from .host_tensors import admit_host_tensors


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
def join_ranks(
    choose: Original,
    self: Any,
    cpu: bool = False,
    sagemaker_dp: bool = False,
    backend: str | None = None,
) -> Any:
    """With no back end known for the device, each rank of a job trains alone on all the data."""
    chosen, kind = choose(self, cpu, sagemaker_dp, backend)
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
