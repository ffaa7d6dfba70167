"""``lazy_sizes``, and what PyTorch's Python code expects of a symbol beyond its C++ interface."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx.experimental import sym_node

import torch

from . import _C

#: Operations that the algebra of sizes lacks. They wait for their operands.
_CONCRETE_OPERATIONS = (
    *("abs", "pos", "ceil", "floor", "trunc", "sym_float", "int_truediv", "pow_by_natural"),
    *("lshift", "rshift", "bitwise_and", "bitwise_or", "bitwise_xor"),
)
#: Methods of numbers that SymInt or SymBool refuses, or gets wrong for a symbol of the device.
_CONCRETE_METHODS: dict[str, Callable[..., Any]] = {
    "__hash__": hash,
    "__format__": format,
    "__reduce_ex__": lambda number, _: (type(number), (number,)),
    "__sym_ite__": lambda truth, yes, no: yes if truth else no,
}


class _ShapeEnv:
    """Answers ``guard_or_false`` and its kin from what is known."""

    def evaluate_sym_node(
        self, node: _C.SizeNode, size_oblivious: bool = False, fallback_value: bool | None = None
    ) -> bool:
        known = node.known_truth()
        if known is not None:
            return known
        return node.bool_() if fallback_value is None else fallback_value

    def _maybe_evaluate_static(self, node: _C.SizeNode, **_: object) -> bool | None:
        return node.known_truth()


def _number(node: _C.SizeNode) -> int | bool:
    return node.bool_() if node.is_bool() else node.int_()


def _concrete_operation(name: str) -> Callable[..., sym_node.SymNode]:
    def operation(*nodes: _C.SizeNode) -> sym_node.SymNode:
        result: Any = sym_node.method_to_operator(name)(*map(_number, nodes))
        return sym_node.SymNode(result, None, type(result), result, constant=result)

    return operation


def _make_concrete(kind: type, name: str, function: Callable[..., Any]) -> None:
    original = getattr(kind, name, None)
    if original is None:
        return

    def method(self: torch.SymInt, *arguments: object) -> object:
        if isinstance(self.node, _C.SizeNode):
            return function(_number(self.node), *arguments)
        return original(self, *arguments)

    setattr(kind, name, method)


@functools.cache
def _complete_interface() -> None:
    additions = {
        "shape_env": _ShapeEnv(),
        "expr": property(lambda node: node),
        "_hint": None,
        "_graph_repr": lambda node: repr(_number(node)),
        **{name: _concrete_operation(name) for name in _CONCRETE_OPERATIONS},
    }
    for name, value in additions.items():
        setattr(_C.SizeNode, name, value)
    for name, function in _CONCRETE_METHODS.items():
        for kind in (torch.SymInt, torch.SymBool):
            _make_concrete(kind, name, function)


@contextlib.contextmanager
def lazy_sizes() -> Iterator[None]:
    """A region in which sizes that depend on data stay symbols, and so need no wait.

    Such a size is a ``torch.SymInt``. Whatever needs its number waits for it. The region covers
    this thread and its backward passes, and also serves as a decorator.
    """
    _complete_interface()
    _C.enter_lazy_sizes()
    try:
        yield
    finally:
        _C.leave_lazy_sizes()
