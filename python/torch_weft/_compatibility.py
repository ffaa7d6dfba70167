"""Refuses a PyTorch that the native code was not built for, before that code is loaded."""

import torch


def check_torch_release() -> None:
    try:
        from ._build_info import TORCH_RELEASE
    except ModuleNotFoundError:
        raise ImportError(
            "torch_weft has not been built. Run `make build` or `pip install .` in its checkout."
        ) from None
    found = torch.__version__.partition("+")[0]
    if found != TORCH_RELEASE:
        raise ImportError(
            f"This torch_weft was built for PyTorch {TORCH_RELEASE}, but PyTorch {found} is "
            f"installed. Run `pip install torch=={TORCH_RELEASE}`, or build torch_weft for "
            "this release with `pip install .` in its checkout."
        )
