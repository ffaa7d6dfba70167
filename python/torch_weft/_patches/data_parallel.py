"""``torch.nn.parallel``."""

import torch

from ._table import Original, wraps


@wraps("torch.nn.parallel._functions", "_get_stream", since="2.11")
def stream_of_any_rank(get_stream: Original, device: torch.device) -> object:
    """DistributedDataParallel looks a rank's stream up in a list as long as the count of devices.

    On the CPU that is 1, while each rank's index names the device.
    """
    if device.type == "weft" and device.index >= torch.accelerator.device_count():
        return torch.Stream(device)
    return get_stream(device)
