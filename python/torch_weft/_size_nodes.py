"""What PyTorch's Python code expects of a symbol beyond its C++ interface."""

from collections.abc import Callable
from typing import Any

from torch.fx.experimental import sym_node

from . import _C

#: Operations that the algebra of sizes lacks. They wait for their operands.
_CONCRETE_OPERATIONS = (
    *("abs", "pos", "ceil", "floor", "trunc", "sym_float", "int_truediv", "pow_by_natural"),
    *("lshift", "rshift", "bitwise_and", "bitwise_or", "bitwise_xor"),
)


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


def number_of(node: _C.SizeNode) -> int | bool:
    return node.bool_() if node.is_bool() else node.int_()


def _concrete_operation(name: str) -> Callable[..., sym_node.SymNode]:
    def operation(*nodes: _C.SizeNode) -> sym_node.SymNode:
        result: Any = sym_node.method_to_operator(name)(*map(number_of, nodes))
        return sym_node.SymNode(result, None, type(result), result, constant=result)

    return operation


_ADDITIONS = {
    "shape_env": _ShapeEnv(),
    "expr": property(lambda node: node),
    "_hint": None,
    "_graph_repr": lambda node: repr(number_of(node)),
    **{name: _concrete_operation(name) for name in _CONCRETE_OPERATIONS},
}
for _name, _value in _ADDITIONS.items():
    setattr(_C.SizeNode, _name, _value)
