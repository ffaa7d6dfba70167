"""Pipelines of Transformers."""

import inspect
import os
from typing import Any

import torch

from .. import _device_module
from ._host_calls import accept_host_calls
from ._table import Original, wraps
from .host_tensors import admit_host_tensors


@wraps("transformers.pipelines.base", "Pipeline.__init__", since="5.27")
def keep_device(initialize: Original, self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """A pipeline moves a model from weft to the CPU, and takes a device's number for the CPU."""
    call = inspect.signature(initialize).bind(self, model, *args, **kwargs)
    device, device_map = call.arguments.get("device"), getattr(model, "hf_device_map", None)
    is_on_weft = getattr(getattr(model, "device", None), "type", None) == "weft"
    if device is None and device_map is None and is_on_weft:
        call.arguments["device"] = model.device
    elif isinstance(device, int) and device >= 0 and (is_on_weft or not torch.cuda.is_available()):
        call.arguments["device"] = torch.device("weft", device)
        if not is_on_weft:
            admit_host_tensors()
            accept_host_calls(model)
    initialize(*call.args, **call.kwargs)
    if device_map is not None and is_on_weft:
        self.device = model.device


@wraps("transformers.pipelines", "pipeline", since="5.27")
def load_onto_weft(make: Original, *args: Any, **kwargs: Any) -> Any:
    """A pipeline that loads its own model looks for a device in a fixed list."""
    call = inspect.signature(make).bind(*args, **kwargs)
    given = call.arguments
    placements = (
        given.get("device"),
        given.get("device_map"),
        (given.get("model_kwargs") or {}).get("device_map"),
    )
    is_free = isinstance(given.get("model"), str | os.PathLike | None) and not any(
        placement is not None for placement in placements
    )
    if not is_free or not _device_module.is_available():
        return make(*args, **kwargs)
    given["device"] = torch.device("weft", _device_module.current_device())
    pipeline = make(*call.args, **call.kwargs)
    admit_host_tensors()
    accept_host_calls(pipeline.model)
    return pipeline
