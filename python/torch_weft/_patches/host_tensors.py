"""For a program that never asked for weft, once a library has chosen it.

Such a program takes every tensor to be on the host. The dispatcher's host_operands.cpp lets its
operators mix the two, and the rest is here. A program in which no library chooses gets none of it.
"""

import functools
from types import ModuleType
from typing import Any

import torch

from ._higher_order import fall_through
from ._table import Original, Undo, edits, replace, wraps

_KEY: Any = torch._C._parse_dispatch_key("TESTING_ONLY_GenericMode")

_are_admitted = False
#: Set on ``Tensor`` no sooner than needed, since Dynamo traces the built-in ones better.
_methods: dict[str, object] = {}
_undos: list[Undo] = []


def admit_host_tensors(admit: bool = True) -> None:
    """Operators heed this in the calling thread, and in those that start later."""
    global _are_admitted
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, admit)
    if admit == _are_admitted:
        return
    _are_admitted = admit
    _register_tagger()
    while _undos:
        _undos.pop()()
    if admit:
        _undos.extend(replace(torch.Tensor, *method) for method in _methods.items())


@functools.cache
def _register_tagger() -> None:
    def tag(storage: Any) -> str | None:
        return "cpu" if _are_admitted and storage.device.type == "weft" else None

    # Before PyTorch's own for the device, whose priority is 23.
    torch.serialization.register_package(18, tag, lambda storage, location: None)


@wraps("threading", "Thread._bootstrap_inner", since="3")
def admit_in_threads(run: Original, self: Any) -> None:
    """A new thread would refuse host operands after a library has chosen weft."""
    if _are_admitted:
        admit_host_tensors()
    run(self)


@edits("torch._ops", since="2.11")
def pass_higher_order_operators(ops: ModuleType) -> Undo:
    """After a library has chosen weft, ``torch.cond`` and its kin would find no kernel."""
    return fall_through(ops, _KEY)


def _numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
    if force or tensor.device.type != "weft":
        return torch._C.TensorBase.numpy(tensor, force=force)
    array = torch._C.TensorBase.numpy(tensor.cpu())
    array.flags.writeable = False  # A write would not reach the tensor.
    return array


@edits("torch", since="2.11")
def read_as_array(torch: ModuleType) -> Undo:
    """After a library has chosen weft, a program still calls `numpy()` with no `cpu()`."""
    _methods["numpy"] = functools.wraps(torch._C.TensorBase.numpy)(_numpy)
    return _methods.clear
