"""``scan``, ``while_loop`` and ``cond`` as single nodes of the graph.

Each function takes the arguments of PyTorch's operator, below autograd. It returns None if it has
recorded nothing, and PyTorch then follows the control flow on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from . import _C

_Function = Callable[..., Any]
_Tensors = Sequence[torch.Tensor]


def _tensors_in(values: Sequence[object]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _on_device(*values: object) -> bool:
    return all(isinstance(value, torch.Tensor) and value.device.type == "weft" for value in values)


def _region(function: _Function, invariant: Sequence[object]) -> Callable[[_Tensors], list[Any]]:
    """Takes tensors alone. The last of them stand for those among ``invariant``."""

    def call(tensors: _Tensors) -> list[Any]:
        first = len(tensors) - len(_tensors_in(invariant))
        stand_ins = iter(tensors[first:])
        rest = [next(stand_ins) if isinstance(v, torch.Tensor) else v for v in invariant]
        state = torch.get_rng_state()
        results = tree_leaves(function(*tensors[:first], *rest))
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
    body = _region(combine, additional_inputs)
    results = _C.record_loop(body, len(xs[0]), init, xs, _tensors_in(additional_inputs))
    return None if results is None else tuple(results)


def while_loop(
    goes_on: _Function,
    body: _Function,
    carried: Sequence[Any],
    invariant: Sequence[object],
    mutated_arg_indices: str = "",
) -> tuple[torch.Tensor, ...] | None:
    if mutated_arg_indices or not _on_device(*carried):
        return None
    starts = goes_on(*carried, *invariant)
    if not _on_device(starts) or starts.dim() > 0:
        return None

    def trip(_holds: torch.Tensor, *arguments: object) -> tuple[object, ...]:
        following = body(*arguments)
        return goes_on(*following, *arguments[len(carried) :]), *following

    results = _C.record_while(_region(trip, invariant), [starts, *carried], _tensors_in(invariant))
    return None if results is None else tuple(results[1:])


def while_loop_stack_output(
    goes_on: _Function, body: _Function, carried: Sequence[Any], invariant: Sequence[object]
) -> tuple[torch.Tensor, ...] | None:
    """What the gradient needs has a row for each trip. So the trips are counted, the host reads the
    count, and a second loop makes the rows."""
    if not carried or not _on_device(*carried):
        return None
    draws = _C.generator_state()
    counted = while_loop(
        lambda _count, *rest: goes_on(*rest),
        lambda count, *rest: (count + 1, *body(*rest)),
        [carried[0].new_zeros((), dtype=torch.int64), *carried],
        invariant,
    )
    # With other random numbers, the second loop would not retrace the first.
    if counted is None or _C.generator_state() != draws:
        return None
    trips = int(counted[0])
    if trips == 0:
        return tuple(value.unsqueeze(0).clone() for value in carried)
    twice = _region(lambda *arguments: 2 * tuple(body(*arguments)), invariant)
    results = _C.record_loop(twice, trips, carried, [], _tensors_in(invariant))
    return None if results is None else tuple(results[len(carried) :])


def cond(
    predicate: Any,  # noqa: ANN401
    if_true: _Function,
    if_false: _Function,
    operands: Sequence[object],
) -> object:
    if not _on_device(predicate):
        return None
    structures = []

    def branch(function: _Function) -> Callable[[_Tensors], list[Any]]:
        def flat(*arguments: object) -> list[Any]:
            leaves, structure = tree_flatten(function(*arguments))
            structures.append(structure)
            return leaves

        return _region(flat, operands)

    results = _C.record_branch(
        predicate.bool(), branch(if_true), branch(if_false), _tensors_in(operands)
    )
    return None if results is None else tree_unflatten(results, structures[0])
