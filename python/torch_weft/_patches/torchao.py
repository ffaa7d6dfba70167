"""torchao, whose quantised layers otherwise run as they are."""

import torch

from ._table import Original, wraps


@wraps("torchao.kernel.intmm", "safe_int_mm", since="0.14")
def multiply_bytes(safe_int_mm: Original, input: torch.Tensor, mat2: torch.Tensor) -> object:
    """Each dynamically quantised layer would wait, for the ``repr`` of its activations."""
    if input.device.type == mat2.device.type == "weft" and mat2.dtype == torch.int8:
        return torch._int_mm(input, mat2)
    return safe_int_mm(input, mat2)
