"""PEFT."""

from typing import Any

from ._table import Original, wraps


@wraps("peft.utils.other", "infer_device", since="0.22")
def start_on_host(infer: Original) -> Any:
    """PEFT puts adapters' weights and samplers on the accelerator, even for a model on the CPU.

    From the host they reach the model wherever it is.
    """
    device = infer()
    return "cpu" if device == "weft" else device
