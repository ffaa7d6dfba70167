"""Turns a tensor into a ``DTensor`` in place, so that it stays the same object.

``DTensor`` has slots that a plain tensor lacks, so the object cannot take that class. It takes one
with the same methods, which ``isinstance`` counts as ``DTensor``, in DTensor's C++ too.
"""

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor
from torch.optim.optimizer import _foreach_supported_types as _types_for_optimizers
from torch.utils._foreach_utils import _foreach_supported_types
from torch.utils._python_dispatch import _disable_current_modes

from ._operands import moved
from ._views import refresh

_SLOTS = ("_local_tensor", "_spec")
_data: Any = torch.Tensor.data


class Converted(torch.Tensor):
    @property
    def __class__(self) -> type:
        return DTensor

    @__class__.setter
    def __class__(self, kind: type) -> None:
        """``swap_tensors`` assigns it, as in ``Module.to``."""
        if kind is not DTensor:
            raise TypeError(f"a sharded tensor cannot become a {kind.__name__}")

    @property
    def _local_tensor(self) -> torch.Tensor:
        if (local := vars(self).get("_local_tensor")) is None:
            raise AttributeError("_local_tensor")
        return refresh(local)

    @_local_tensor.setter
    def _local_tensor(self, local: torch.Tensor) -> None:
        vars(self)["_local_tensor"] = local

    @property
    def data(self) -> Any:  # noqa: ANN401
        return _data.__get__(self)

    @data.setter
    def data(self: Any, value: torch.Tensor) -> None:
        """PyTorch's setter would leave the shards as they were."""
        value = moved(value.detach(), self.device_mesh, self.placements)
        _data.__set__(self, value)
        take_shards(self, value)

    def detach(self) -> Any:  # noqa: ANN401
        """``Parameter`` insists that this keeps the type."""
        if torch.compiler.is_compiling():
            return torch.Tensor.detach(self)
        with torch.inference_mode(self.is_inference()):
            return convert(_blank(), torch.Tensor.detach(self))

    @staticmethod
    def __tensor_unflatten__(*parts: Any) -> torch.Tensor:  # noqa: ANN401
        """Compiled code checks that its inputs have the type that it was traced with."""
        return convert(_blank(), DTensor.__tensor_unflatten__(*parts))

    def _genuine(self) -> torch.Tensor:
        genuine = torch.Tensor.detach(self).requires_grad_(self.requires_grad)
        vars(genuine).update({k: v for k, v in vars(self).items() if k not in _SLOTS})
        return genuine

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self._genuine().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError("only a leaf of the autograd graph supports deepcopy")
        genuine = self._genuine()
        genuine.grad = self.grad
        return convert(_blank(), copy.deepcopy(genuine, memo))

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        """For what is added to ``DTensor`` later."""
        if name in _SLOTS or not hasattr(vars(DTensor).get(name), "__get__"):
            raise AttributeError(f"'DTensor' object has no attribute '{name}'")
        return vars(DTensor)[name].__get__(self, DTensor)


for _name, _member in vars(DTensor).items():
    if _name not in (*vars(Converted), *_SLOTS, "__slots__", "__slotnames__", "__new__"):
        setattr(Converted, _name, _member)
_foreach_supported_types.append(Converted)
_types_for_optimizers.append(Converted)


def take_shards(tensor: Any, value: DTensor) -> None:  # noqa: ANN401
    tensor._local_tensor, tensor._spec = value._local_tensor, value._spec


def _blank() -> torch.Tensor:
    with _disable_current_modes():
        return torch.empty(0, device="meta")


def take_over(tensor: torch.Tensor, value: torch.Tensor, kind: type) -> torch.Tensor:
    """`tensor` takes over `value` and its history. That uses up `value`, which must be new."""
    # What was computed from the tensor still refers to its C++ object, which now looks plain.
    torch._C._swap_tensor_impl(_blank(), tensor)
    torch._C._swap_tensor_impl(tensor, value)
    vars(tensor).update(vars(value))
    if isinstance(tensor, nn.Parameter):
        vars(tensor)["_is_param"] = True
    if type(tensor) is not kind:
        tensor.__class__ = kind
    return tensor


def convert(tensor: torch.Tensor, value: Any) -> torch.Tensor:  # noqa: ANN401
    shards = {name: getattr(value, name) for name in _SLOTS}
    vars(take_over(tensor, value, Converted)).update(shards)
    return tensor


@contextlib.contextmanager
def staying_a_leaf(tensor: Any, place: Callable[[torch.Tensor], object]) -> Iterator[None]:  # noqa: ANN401
    """`tensor` keeps its gradient and hooks, and what was computed from it still adds to that."""

    def pass_on(former: torch.Tensor) -> None:
        grad, former.grad = former.grad, None
        if grad is not None:
            tensor.backward(place(grad))

    grad, hooks = tensor.grad, (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
    tensor.grad = tensor._backward_hooks = None
    tensor._post_accumulate_grad_hooks = OrderedDict({0: pass_on})
    yield
    tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks
    tensor.grad = grad


def convert_leaf(tensor: Any, value: DTensor) -> None:  # noqa: ANN401
    value.requires_grad_(tensor.requires_grad)
    with staying_a_leaf(tensor, lambda grad: moved(grad, tensor.device_mesh, tensor.placements)):
        convert(tensor, value)
