"""``torch.compile`` and ``torch.export``, which should trace for weft as they do for the CPU."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch.fx import GraphModule

from ._table import Original, Undo, edits, wraps

_Key = torch._C.DispatchKey
_RECURRENT_LAYERS = ("aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu")


@edits("torch._dynamo.backends.registry", since="2.11")
def register_backend(registry: ModuleType) -> Undo:
    """No backend is named "weft". This adds it to Dynamo's own registry."""

    def weft(module: GraphModule, examples: list[object], **settings: Any) -> object:
        from .._compile import compile_module

        return compile_module(module, examples, **settings)

    registry.register_backend(weft)
    return lambda: (registry._BACKENDS.pop("weft"), registry._COMPILER_FNS.pop("weft"))


# `torch.compiler.set_default_backend` would change programs on the CPU, and would miss the
# libraries that ask for Inductor by name.
@wraps("torch", "_TorchCompileInductorWrapper.__call__", since="2.11")
def compile_with_weft(
    inductor: Original, wrapper: object, module: GraphModule, examples: list[Any], /, **options: Any
) -> object:
    """Inductor has no code generator for the device, and fails on any graph that uses it."""
    from .._compile import compile_module, uses_weft

    if uses_weft(module):
        return compile_module(module, examples)
    return inductor(wrapper, module, examples, **options)


def _is_composite_on_cpu(op: Any) -> bool:
    """Weft's own kernel for one, such as ``lstm``, only composes it in another way."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    name = op.name()
    return (
        name.startswith("aten::")
        and has_kernel(name, _Key.CompositeImplicitAutograd)
        and not has_kernel(name, _Key.CPU)
    )


@wraps("torch.utils._python_dispatch", "autograd_would_have_decomposed", since="2.11")
def decompose(would_have: Original, op: Any, arguments: Sequence[object], /) -> object:
    """Exported programs keep operators such as ``lstm_cell``, which ONNX cannot translate."""
    if would_have(op, arguments):
        return True
    first = next(a for a in arguments if isinstance(a, torch.Tensor))
    return first.device.type == "weft" and _is_composite_on_cpu(op)


@wraps("torch._ops", "resolve_key", since="2.11")
def prefer_decompositions(resolve: Original, op: Any, key: Any, /) -> object:
    """ONNX export fixes an LSTM's length, for it cannot trace a loop in its place."""
    if (
        key in (_Key.AutogradPrivateUse1, _Key.PrivateUse1)
        and op.name().partition(".")[0] in _RECURRENT_LAYERS
        and key not in op.py_kernels
    ):
        return _Key.CompositeImplicitAutograd
    return resolve(op, key)


@wraps("torch._C", "_conv_determine_backend_memory_format", since="2.11")
def keep_memory_format(
    choose: Original, x: torch.Tensor, weight: torch.Tensor, backend: object, /
) -> object:
    """For a device that it does not know, tracing takes each result to be contiguous."""
    if x.device.type != "weft":
        return choose(x, weight, backend)
    formats = {torch._prims_common.suggest_memory_format(t) for t in (x, weight)}
    return next(iter(formats - {torch.contiguous_format}), torch.contiguous_format)
