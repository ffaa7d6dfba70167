"""``torch.nn.parallel``."""

from typing import Any

import torch

from ._host_calls import device_of, moved, tensors_in
from ._table import Original, wraps

_MODULE = "torch.nn.parallel.data_parallel"


@wraps("torch.nn.parallel._functions", "_get_stream", since="2.11")
def stream_of_any_rank(get_stream: Original, device: torch.device) -> object:
    """DistributedDataParallel looks a rank's stream up in a list as long as the count of devices.

    On the CPU that is 1, while each rank's index names the device.
    """
    if device.type == "weft" and device.index >= torch.accelerator.device_count():
        return torch.Stream(device)
    return get_stream(device)


@wraps(_MODULE, "DataParallel.__init__", since="2.11")
def leave_module_in_place(
    initialize: Original, self: Any, module: torch.nn.Module, *args: Any, **kwargs: Any
) -> None:
    """`DataParallel` moves a module from the CPU to weft, and then scatters as on CUDA."""
    if torch.cuda.is_available() and device_of(module).type != "weft":
        initialize(self, module, *args, **kwargs)
    else:
        torch.nn.Module.__init__(self)
        self.module, self.device_ids = module, []


@wraps(_MODULE, "DataParallel.forward", since="2.11")
def move_inputs(forward: Original, self: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    """With no devices to scatter to, `DataParallel` leaves its inputs or module on the host."""
    if device_of(self.module).type == "cpu":
        places = [t.device for t in tensors_in((inputs, kwargs)) if t.device.type == "weft"]
        if places:
            with torch.inference_mode(False):  # The module may be trained later.
                self.module.to(places[0])
    if (device := device_of(self.module)).type != "weft":
        return forward(self, *inputs, **kwargs)
    inputs, kwargs = moved((inputs, kwargs), device)
    return self.module(*inputs, **kwargs)
