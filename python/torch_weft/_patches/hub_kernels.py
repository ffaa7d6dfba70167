"""Hugging Face's `kernels` package."""

from ._table import Original, wraps

_MODULES = ("kernels._internals.layer.kernelize", "kernels.layer.kernelize")


@wraps(_MODULES, "_validate_device_type", since="0.19")
def admit_weft(validate: Original, device_type: str) -> None:
    """`kernelize` refuses any device outside a fixed list.

    Transformers asks it for replacement layers on each change between `train()` and `eval()`. It
    has none for weft, so all that is needed is to get past the refusal.
    """
    if device_type != "weft":
        validate(device_type)
