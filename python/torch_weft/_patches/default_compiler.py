"""``torch.compile`` with no backend named, or with ``"inductor"``."""

from typing import Any

import torch

from ._table import Original, wraps


# `torch.compiler.set_default_backend` would change programs on the CPU, and would miss the
# libraries that ask for Inductor by name.
@wraps("torch", "_TorchCompileInductorWrapper.__call__", since="2.11")
def compile_with_weft(
    inductor: Original,
    wrapper: object,
    module: torch.fx.GraphModule,
    examples: list[Any],
    /,
    **options: object,
) -> object:
    """Inductor has no code generator for the device, and fails on any graph that uses it."""
    from .._compile import compile_module, uses_weft

    if uses_weft(module):
        return compile_module(module, examples)
    return inductor(wrapper, module, examples, **options)
