"""Finds and replaces the values inside containers and objects."""

import abc
import copy
import enum
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

_Select = Callable[[Any], bool]
_OPAQUE = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum)


class DataWrapper(abc.ABC):
    """Says which tensors an object holds, and how to make it again from others."""

    @abc.abstractmethod
    def get_tensors(self) -> Sequence[torch.Tensor]:
        """Returns the tensors to move."""

    @abc.abstractmethod
    def from_tensors(self, tensors: Sequence[torch.Tensor]) -> object:
        """Returns what takes the wrapper's place, made of the moved ``tensors``."""


def _rebuilt(data: Any, visit: Callable[[Any], Any]) -> Any:
    if isinstance(data, PackedSequence):
        movable = data._asdict().items()
        return data._replace(**{n: visit(part) for n, part in movable if n != "batch_sizes"})
    if isinstance(data, Mapping):
        pairs = [(visit(key), visit(value)) for key, value in data.items()]
        copied: Any = copy.copy(data) if hasattr(data, "__setitem__") else {}
        if any(new is not old for (new, _), old in zip(pairs, data, strict=True)):
            copied.clear()
        for key, value in pairs:
            copied[key] = value
        return copied
    if isinstance(data, list | tuple | set | frozenset):
        items = [visit(item) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    if isinstance(data, DataWrapper):
        return data.from_tensors([visit(tensor) for tensor in data.get_tensors()])
    if isinstance(data, _OPAQUE) or not hasattr(data, "__dict__"):
        return data
    return _with_fields(data, {name: visit(value) for name, value in vars(data).items()})


def _with_fields(data: object, fields: dict[str, object]) -> object:
    if all(value is vars(data)[name] for name, value in fields.items()):
        return data
    copied = copy.copy(data)
    vars(copied).update(fields)
    return copied


def for_each_instance_rewrite(
    value: object, select_fn: _Select, fn: Callable[[Any], object]
) -> Any:
    """Returns ``value`` with ``fn(x)`` for each ``x`` inside it that ``select_fn`` accepts.

    What is held twice is converted once, and ``value`` itself does not change.
    """
    #: The original is kept too, so that nothing else can get its id.
    seen: dict[int, tuple[object, object]] = {}

    def visit(data: object) -> object:
        if id(data) not in seen:
            seen[id(data)] = data, data
            seen[id(data)] = data, fn(data) if select_fn(data) else _rebuilt(data, visit)
        return seen[id(data)][1]

    try:
        return visit(value)
    finally:
        # `visit` refers to itself, and would keep the tensors until the collector came.
        seen.clear()


def for_each_instance(value: object, select_fn: _Select, fn: Callable[[Any], object]) -> None:
    """Calls ``fn`` once for each object inside ``value`` that ``select_fn`` accepts."""
    for_each_instance_rewrite(value, select_fn, lambda found: (fn(found), found)[1])


def with_tensors(data: object, convert: Callable[[torch.Tensor], object]) -> Any:
    return for_each_instance_rewrite(data, lambda x: isinstance(x, torch.Tensor), convert)


def on_host(data: object) -> Any:
    """A tensor that is sharded over ranks is gathered, so all of them have to call this."""
    return with_tensors(data, lambda t: getattr(t, "full_tensor", lambda: t)().cpu())


class ToXlaTensorArena:
    """Converts, in one call of ``convert_fn``, a list of all that ``select_fn`` accepts."""

    def __init__(
        self, convert_fn: Callable[[list[Any]], Sequence[object]], select_fn: _Select
    ) -> None:
        self._convert, self._select = convert_fn, select_fn

    def transform(self, inputs: object) -> object:
        """Returns ``inputs`` with the converted values in place of the others."""
        found: list[object] = []
        for_each_instance(inputs, self._select, found.append)
        converted = iter(self._convert(found) if found else ())
        return for_each_instance_rewrite(inputs, self._select, lambda _: next(converted))
