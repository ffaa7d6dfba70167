"""For a model that a library moves to weft in a program that has not asked for that.

The program may go on to call it with host tensors, and then expects host tensors back. The
arguments are passed as they are, so that the model's writes reach them.
"""

import sys
import weakref
from typing import Any

from torch.utils._pytree import tree_leaves, tree_map_only

import torch
from torch import nn

from .host_tensors import admit_host_tensors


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
    """Also serves the models of Transformers within it, which PEFT hands out and calls."""
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    for module in model.modules():
        is_served = isinstance(module._compiled_call_impl, _Call)
        if (module is model or isinstance(module, pretrained)) and not is_served:
            module._compiled_call_impl = _Call(module)
