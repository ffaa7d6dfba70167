"""For a program that never asked for weft, once a library has chosen it.

Such a program takes every tensor to be on the host. The dispatcher's host_operands.cpp lets its
operators mix the two, and the rest is here. A program in which no library chooses gets none of it.
"""

import contextlib
import contextvars
import functools
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ._table import Original, Undo, edits, replace, wraps

ADMISSION_KEY: Any = torch._C._parse_dispatch_key("TESTING_ONLY_GenericMode")

_are_admitted = False
#: Set on ``Tensor`` no sooner than needed, since Dynamo traces the built-in ones better.
_methods: dict[str, object] = {}
_undos: list[Undo] = []
_is_saving = contextvars.ContextVar("is_saving", default=False)


def admit_host_tensors(admit: bool = True) -> None:
    """Operators heed this in the calling thread, and in those that start later."""
    global _are_admitted
    torch._C._dispatch_tls_set_dispatch_key_included(ADMISSION_KEY, admit)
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
        is_for_host = _are_admitted or _is_saving.get()
        return "cpu" if is_for_host and storage.device.type == "weft" else None

    # Before PyTorch's own for the device, whose priority is 23.
    torch.serialization.register_package(18, tag, lambda storage, location: None)


@contextlib.contextmanager
def saving_for_host() -> Iterator[None]:
    """A region in which ``torch.save`` labels weft's tensors as the host's, in any program."""
    _register_tagger()
    token = _is_saving.set(True)
    try:
        yield
    finally:
        _is_saving.reset(token)


@wraps("threading", "Thread._bootstrap_inner", since="3")
def admit_in_threads(run: Original, self: Any) -> None:
    """A new thread would refuse host operands after a library has chosen weft."""
    if _are_admitted:
        admit_host_tensors()
    run(self)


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


def _is_opaque(value: object) -> bool:
    """A cache of keys and values, for one, has to stay the same object."""
    return not isinstance(value, (dict, list, tuple))  # Dynamo does not trace `|` here.


def moved(values: Any, device: torch.device | str) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), values, _is_opaque)


def device_of(module: nn.Module) -> torch.device:
    for parameter in module.parameters():
        return parameter.device
    return torch.device("cpu")


def tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values, _is_opaque) if isinstance(leaf, torch.Tensor)]


def _are_on_host(values: object) -> bool:
    tensors = tensors_in(values)
    return bool(tensors) and all(tensor.is_cpu for tensor in tensors)


class _Call:
    """Takes the slot of ``Module.compile``, which unlike a hook is neither pickled nor scripted."""

    def __init__(self, module: nn.Module) -> None:
        self._module: Any = weakref.ref(module)
        self._compiled = module._compiled_call_impl

    def __bool__(self) -> bool:
        """PEFT asks this, to tell whether a module has been compiled."""
        return self._compiled is not None

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        module = self._module()
        call = self._compiled or module._call_impl
        if not _are_on_host((args, kwargs)) or device_of(module).type != "weft":
            return call(*args, **kwargs)
        if torch.compiler.is_compiling():
            return moved(call(*args, **kwargs), "cpu")
        admit_host_tensors()  # This thread may be older than the library's choice.
        given = {id(value) for value in (*args, *kwargs.values())}
        # A list that is passed in and handed back has to stay the same list.
        return tree_map_only(
            torch.Tensor,
            lambda tensor: tensor.cpu(),
            call(*args, **kwargs),
            lambda value: id(value) in given or _is_opaque(value),
        )


def accept_host_calls(model: nn.Module) -> None:
    """Has a model that a library moved to weft answer host tensors with host tensors.

    The arguments are passed as they are, so that the model's writes reach them. It also serves the
    models of Transformers within the model, which PEFT hands out and calls.
    """
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    for module in model.modules():
        is_served = isinstance(module._compiled_call_impl, _Call)
        if (module is model or isinstance(module, pretrained)) and not is_served:
            module._compiled_call_impl = _Call(module)
