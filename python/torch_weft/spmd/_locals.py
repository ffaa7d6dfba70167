"""DTensor does not see what is done to the result of ``to_local()``, but ``_views`` has to."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves

from ._converted import Converted
from ._views import refresh, write_local_through

#: These would tell the type.
_PLAIN_ONLY = ("__reduce_ex__", "__deepcopy__", "__repr__", "__format__")


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _is_written(
    local: torch.Tensor, version: int | None, function: object, target: object, out: object
) -> bool:
    name = getattr(function, "__name__", "")
    # Collectives leave the version as it is.
    if str(getattr(function, "__module__", "")).startswith("torch.distributed"):
        return "send" not in name
    if version is not None:
        return _version(local) != version
    is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    return any(local is t for t in tree_leaves((target if is_in_place else None, out)))


class Local(torch.Tensor):
    """A plain tensor in all but its type, which its views inherit."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        if any(kind is not cls for kind in types):
            return NotImplemented
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            given = tree_leaves((args, kwargs))
            watched = [(refresh(t), _version(t)) for t in given if type(t) is cls]
            if getattr(function, "__name__", "") in _PLAIN_ONLY:
                plain = args[0].detach().requires_grad_(args[0].requires_grad)
                return function(plain, *args[1:], **kwargs)
            result = function(*args, **kwargs)
            for local, version in watched:
                if _is_written(local, version, function, args[:1], kwargs.get("out")):
                    write_local_through(local)
            for tensor in tree_leaves(result):
                if (
                    type(tensor) is torch.Tensor
                    and function != torch.Tensor._base.__get__  # type: ignore[union-attr]
                    and any(torch._C._is_alias_of(tensor, local) for local, _ in watched)  # type: ignore[attr-defined]
                ):
                    tensor.__class__ = cls
            return result


def install() -> None:
    stock = DTensor.to_local

    @functools.wraps(stock)
    def to_local(tensor: DTensor, **options: Any) -> torch.Tensor:  # noqa: ANN401
        local = stock(tensor, **options)
        if (
            torch.compiler.is_compiling()
            or type(local) is not torch.Tensor
            or local.device.type != "weft"
            or local.layout != torch.strided
            # PyTorch's own callers expect its own type.
            or sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        ):
            return local
        watched = local.as_subclass(Local)
        vars(watched).update(vars(local))
        return watched

    DTensor.to_local = Converted.to_local = to_local  # type: ignore[attr-defined, method-assign, assignment]
