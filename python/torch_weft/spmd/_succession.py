"""Makes everything that holds a parameter follow when it is sharded.

A ``DTensor`` has slots that a ``Parameter`` lacks, so one object cannot become the other. Modules
and optimizers are given the successor, and the old object stands for it everywhere else.
"""

import functools
import gc
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils._pytree import tree_map_only

import torch
from torch import nn


class _Predecessor:
    """Hands each attribute, function and operator on to its ``_successor``."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:  # noqa: ANN401
        if name in ("_successor", "__torch_function__", "__torch_dispatch__"):
            return object.__getattribute__(self, name)
        return getattr(self._successor, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._successor, name, latest(value))

    def __delattr__(self, name: str) -> None:
        delattr(self._successor, name)

    def __repr__(self) -> str:
        return repr(self._successor)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        args, named = tree_map_only(torch.Tensor, latest, (args, kwargs or {}))
        return function(*args, **named)

    __torch_dispatch__ = __torch_function__


def latest(tensor: Any) -> Any:  # noqa: ANN401
    while issubclass(type(tensor), _Predecessor):
        tensor = tensor._successor
    return tensor


@functools.cache
def _predecessor_of(kind: type) -> Any:  # noqa: ANN401
    """With the layout of ``kind``, so that an object can change from one to the other."""
    return type(kind.__name__, (_Predecessor, kind), {"__slots__": ()})


def _pass_gradient_on(old: torch.Tensor) -> None:
    """For ``autograd.Function``, which takes its arguments as they are."""
    with torch._C.DisableTorchFunction():
        grad = torch.Tensor.grad.__get__(old)  # type: ignore[union-attr]
        torch.Tensor.grad.__set__(old, None)  # type: ignore[union-attr]
    latest(old).backward(grad)


def _retire(old: torch.Tensor, new: torch.Tensor) -> None:
    vars(new).update(vars(old) | vars(new))
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if (hooks := getattr(old, name)) is not None:
            setattr(new, name, hooks)
    # It takes the place of the old elements, which are then freed.
    kind = type(old)
    hollow = torch.Tensor._make_wrapper_subclass(
        _predecessor_of(kind),
        new.shape,
        dtype=new.dtype,
        device=new.device,
        requires_grad=new.requires_grad,
    )
    object.__setattr__(hollow, "__class__", kind)
    torch._C._swap_tensor_impl(old, hollow)
    if new.requires_grad:
        old._post_accumulate_grad_hooks = OrderedDict({0: _pass_gradient_on})
    vars(old)["_successor"] = new
    old.__class__ = _predecessor_of(kind)


def _replace_in_optimizer(
    optimizer: torch.optim.Optimizer, successors: Mapping[int, nn.Parameter]
) -> None:
    for group in vars(optimizer).get("param_groups", ()):
        for position, old in enumerate(group["params"]):
            if id(old) in successors:
                group["params"][position] = successors[id(old)]
                if old in optimizer.state:
                    optimizer.state[successors[id(old)]] = optimizer.state.pop(old)


def replace_everywhere(successors: Mapping[torch.Tensor, nn.Parameter]) -> None:
    by_id = {id(old): new for old, new in successors.items()}
    # Only the collector knows which modules and optimizers hold a parameter.
    for holder in gc.get_objects():
        if issubclass(type(holder), nn.Module):
            held = vars(holder).get("_parameters", {})
            for name, old in list(held.items()):
                if id(old) in by_id:
                    held[name] = by_id[id(old)]
        elif issubclass(type(holder), torch.optim.Optimizer):
            _replace_in_optimizer(holder, by_id)
    for old, new in successors.items():
        _retire(old, new)
