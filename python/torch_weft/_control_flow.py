"""``scan``, ``while_loop`` and ``cond`` as single nodes of the graph.

Each function takes the arguments of PyTorch's operator, below autograd. It returns None if it has
recorded nothing, and PyTorch then follows the control flow on the host.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from . import _C

_Function = Callable[..., Any]
_Tensors = Sequence[torch.Tensor]


def _on_device(*values: object) -> bool:
    return all(isinstance(value, torch.Tensor) and value.device.type == "weft" for value in values)


def _constants_in(functions: Sequence[object]) -> list[tuple[fx.GraphModule, str]]:
    """Where traced functions keep tensors of their own on the device."""
    modules = [m for f in functions if isinstance(f, fx.GraphModule) for m in f.modules()]
    return [
        (module, node.target)
        for module in modules
        if isinstance(module, fx.GraphModule)
        for node in module.graph.find_nodes(op="get_attr")
        if _on_device(getattr(module, node.target, None))
    ]


class _Invariants:
    """What some functions read on each trip: their last arguments, and their constants."""

    def __init__(self, arguments: Sequence[object], *functions: _Function) -> None:
        self.arguments = arguments
        self._constants = _constants_in(functions)
        self._originals = [getattr(*place) for place in self._constants]
        self.tensors = [a for a in (*arguments, *self._originals) if isinstance(a, torch.Tensor)]

    def _set_constants(self, values: Iterable[torch.Tensor]) -> None:
        for (module, name), value in zip(self._constants, values, strict=True):
            setattr(module, name, value)

    def region(self, function: _Function) -> Callable[[_Tensors], list[Any]]:
        """The result takes tensors alone, of which the last stand for ``tensors``."""

        def call(given: _Tensors) -> list[Any]:
            first = len(given) - len(self.tensors)
            stand_ins = iter(given[first:])
            rest = [next(stand_ins) if isinstance(a, torch.Tensor) else a for a in self.arguments]
            state = torch.get_rng_state()
            self._set_constants(stand_ins)
            try:
                results = tree_leaves(function(*given[:first], *rest))
            finally:
                self._set_constants(self._originals)
            if not torch.equal(state, torch.get_rng_state()):
                torch.set_rng_state(state)
                raise RuntimeError("it draws random numbers on the host")
            return results

        return call


def scan(
    combine: _Function, init: _Tensors, xs: _Tensors, additional_inputs: Sequence[object]
) -> tuple[Any, ...] | None:
    if not xs or not _on_device(*init, *xs):
        return None
    fixed = _Invariants(additional_inputs, combine)
    results = _C.record_loop(fixed.region(combine), len(xs[0]), init, xs, fixed.tensors)
    return None if results is None else tuple(results)


def _repeat(
    goes_on: _Function, body: _Function, carried: _Tensors, fixed: _Invariants
) -> tuple[torch.Tensor, ...] | None:
    starts = goes_on(*carried, *fixed.arguments)
    if not _on_device(starts) or starts.dim() > 0:
        return None

    def trip(_holds: torch.Tensor, *arguments: object) -> tuple[object, ...]:
        following = body(*arguments)
        return goes_on(*following, *arguments[len(carried) :]), *following

    results = _C.record_while(fixed.region(trip), [starts, *carried], fixed.tensors)
    return None if results is None else tuple(results[1:])


def while_loop(
    goes_on: _Function,
    body: _Function,
    carried: Sequence[Any],
    invariant: Sequence[object],
    mutated_arg_indices: str = "",
) -> tuple[torch.Tensor, ...] | None:
    if mutated_arg_indices or not _on_device(*carried):
        return None
    return _repeat(goes_on, body, carried, _Invariants(invariant, goes_on, body))


def while_loop_stack_output(
    goes_on: _Function, body: _Function, carried: Sequence[Any], invariant: Sequence[object]
) -> tuple[torch.Tensor, ...] | None:
    """What the gradient needs has a row for each trip. So the trips are counted, the host reads the
    count, and a second loop makes the rows."""
    if not carried or not _on_device(*carried):
        return None
    draws = _C.generator_state()
    fixed = _Invariants(invariant, goes_on, body)
    counted = _repeat(
        lambda _count, *rest: goes_on(*rest),
        lambda count, *rest: (count + 1, *body(*rest)),
        [carried[0].new_zeros((), dtype=torch.int64), *carried],
        fixed,
    )
    # With other random numbers, the second loop would not retrace the first.
    if counted is None or _C.generator_state() != draws:
        return None
    trips = int(counted[0])
    if trips == 0:
        return tuple(value.unsqueeze(0).clone() for value in carried)
    twice = fixed.region(lambda *arguments: 2 * tuple(body(*arguments)))
    results = _C.record_loop(twice, trips, carried, [], fixed.tensors)
    return None if results is None else tuple(results[len(carried) :])


def cond(
    predicate: Any,  # noqa: ANN401
    if_true: _Function,
    if_false: _Function,
    operands: Sequence[object],
) -> object:
    if not _on_device(predicate):
        return None
    fixed = _Invariants(operands, if_true, if_false)
    structures = []

    def branch(function: _Function) -> Callable[[_Tensors], list[Any]]:
        def flat(*arguments: object) -> list[Any]:
            leaves, structure = tree_flatten(function(*arguments))
            structures.append(structure)
            return leaves

        return fixed.region(flat)

    results = _C.record_branch(predicate.bool(), branch(if_true), branch(if_false), fixed.tensors)
    return None if results is None else tree_unflatten(results, structures[0])
