"""``torch.SymInt`` and ``torch.SymBool``, from the first use of ``lazy_sizes`` on."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _C
from ._table import Original, Undo, edits, replace, undo_all

_METHODS: dict[str, Callable[..., Any]] = {
    "__hash__": hash,
    "__format__": format,
    "__reduce_ex__": lambda number, _: (type(number), (number,)),
    "__sym_ite__": lambda truth, yes, no: yes if truth else no,
}


def _on_the_number(original: Original, function: Callable[..., Any]) -> Callable[..., object]:
    from .._size_nodes import number_of

    def method(self: Any, *arguments: object) -> object:
        if isinstance(self.node, _C.SizeNode):
            return function(number_of(self.node), *arguments)
        return original(self, *arguments)

    return method


@edits("torch", since="2.11", when="torch_weft._size_nodes")
def act_as_numbers(torch: ModuleType) -> Undo:
    """A size that depends on data cannot be hashed, formatted or pickled."""
    return undo_all(
        [
            replace(kind, name, _on_the_number(getattr(kind, name), function))
            for kind in (torch.SymInt, torch.SymBool)
            for name, function in _METHODS.items()
            if hasattr(kind, name)
        ]
    )
