"""The settings of the whole process that PyTorch's kernels read as they run."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _C
from ._table import Original, Undo, edits, replace, undo_all, wraps

_SETTERS = (
    "_set_blas_",
    "_set_cublas_",
    "_set_cudnn_",
    "_set_deterministic_",
    "_set_float32_",
    "_set_fp32_",
    "_set_linalg_",
    "_set_mkldnn_",
    "_set_nnpack_",
    "_set_onednn_",
    "_set_sm_",
    "_cuda_set_cudnn_",
)


def _after_library_calls(setter: Original) -> Callable[..., object]:
    @functools.wraps(setter)
    def waiting(*args: object, **kwargs: object) -> object:
        _C.finish_library_calls()
        return setter(*args, **kwargs)

    return waiting


@edits("torch._C", since="2.11")
def wait_in_setters(native: ModuleType) -> Undo:
    """A library call that runs late would have the precision and determinism of a later line."""
    # Attention chooses among CUDA's kernels as it runs, and among the CPU's at the call.
    prefixes = (*_SETTERS, "_set_sdp_") if _C.has_several_attentions() else _SETTERS
    setters = {name: value for name, value in vars(native).items() if name.startswith(prefixes)}
    return undo_all([replace(native, name, _after_library_calls(f)) for name, f in setters.items()])


@wraps("torch.backends", "ContextProp.__set__", since="2.11")
def wait_in_properties(assign: Original, self: Any, module: object, value: object, /) -> None:
    """The properties of `torch.backends` took their setters when PyTorch was imported."""
    _C.finish_library_calls()
    assign(self, module, value)
