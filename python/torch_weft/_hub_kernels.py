"""Lets Hugging Face's `kernels` package meet the device.

Transformers asks that package for replacement layers on each change between `train()` and
`eval()`, and it refuses any device outside a fixed list. It has none for weft, so all that is
needed is to get past the refusal.
"""

from types import ModuleType

_CHECK = "_validate_device_type"


def holds_the_check(name: str) -> bool:
    return name.startswith("kernels.") and name.endswith(".kernelize")


def admit_weft(module: ModuleType) -> None:
    if check := getattr(module, _CHECK, None):
        setattr(module, _CHECK, lambda device: None if device == "weft" else check(device))
