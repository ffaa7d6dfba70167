"""The settings of the whole process that PyTorch's kernels read as they run."""

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _C
from ._table import Original, Undo, edits, replace, undo_all, wraps

_SETTER = re.compile(
    r"_set_(blas|cublas|cudnn|deterministic|float32|fp32|linalg|mkldnn|nnpack|onednn|sm)_"
    r"|_cuda_set_cudnn_"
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
    names = list(filter(_SETTER.match, vars(native)))
    if _C.has_several_attentions():  # Attention then chooses as it runs, and not at the call.
        names += [name for name in vars(native) if name.startswith("_set_sdp_")]
    return undo_all([replace(native, n, _after_library_calls(vars(native)[n])) for n in names])


@wraps("torch.backends", "ContextProp.__set__", since="2.11")
def wait_in_properties(assign: Original, self: Any, module: object, value: object, /) -> None:
    """The properties of `torch.backends` took their setters when PyTorch was imported."""
    _C.finish_library_calls()
    assign(self, module, value)
