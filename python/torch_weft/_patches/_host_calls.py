"""For a model that a library moves to weft in a program that has not asked for that.

The program may go on to call it with host tensors, and then expects host tensors back.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_leaves, tree_map_only

import torch
from torch import nn


def _is_opaque(value: object) -> bool:
    """A cache of keys and values, for one, has to stay the same object."""
    return not isinstance(value, dict | list | tuple)


def moved(values: Any, device: torch.device | str) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), values, _is_opaque)


def device_of(module: nn.Module) -> torch.device:
    for parameter in module.parameters():
        return parameter.device
    return torch.device("cpu")


def _are_on_host(values: object) -> bool:
    tensors = [leaf for leaf in tree_leaves(values, _is_opaque) if isinstance(leaf, torch.Tensor)]
    return bool(tensors) and all(tensor.is_cpu for tensor in tensors)


def _call(
    held: Callable[[], Any], compiled: Callable[..., object] | None, /, *args: Any, **kwargs: Any
) -> object:
    module = held()
    call = compiled or module._call_impl
    if not _are_on_host((args, kwargs)) or (device := device_of(module)).type != "weft":
        return call(*args, **kwargs)
    args, kwargs = moved((args, kwargs), device)
    return moved(call(*args, **kwargs), "cpu")


def accept_host_calls(model: nn.Module) -> None:
    """Also serves the models of Transformers within it, which PEFT hands out and calls."""
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    for module in model.modules():
        # Unlike a hook, this slot of `Module.compile` is neither pickled nor scripted.
        present = module._compiled_call_impl
        is_served = getattr(present, "func", None) is _call
        if (module is model or isinstance(module, pretrained)) and not is_served:
            module._compiled_call_impl = functools.partial(_call, weakref.ref(module), present)
