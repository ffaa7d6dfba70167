"""``scan``, ``while_loop`` and ``cond`` as single nodes of the graph.

Each function takes the arguments of PyTorch's operator, below autograd. It returns None if it has
recorded nothing, and PyTorch then follows the control flow on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from . import _C

_Function = Callable[..., Any]
_Tensors = Sequence[torch.Tensor]


def _on_device(*values: object) -> bool:
    return all(isinstance(value, torch.Tensor) and value.device.type == "weft" for value in values)


class _HostGuard(TorchDispatchMode):
    """Refuses what would have an effect on the host, since a region is called only once."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self,
        op: Any,  # noqa: ANN401
        types: object,
        args: Sequence[object] = (),
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            # Its own functions are guarded in their turn, whether or not they become regions.
            args = [_guarded(each) if callable(each) else each for each in args]
        elif _has_effect_on_host(op, args, kwargs):
            raise RuntimeError(f"{op.name()} has an effect on the host")
        return op(*args, **kwargs)


def _has_effect_on_host(op: Any, args: Sequence[object], kwargs: Any) -> bool:  # noqa: ANN401
    leaves = tree_leaves((args, kwargs))
    if any(isinstance(leaf, torch.Generator) and leaf.device.type == "cpu" for leaf in leaves):
        return True
    if any(_on_device(leaf) or getattr(leaf, "type", None) == "weft" for leaf in leaves):
        return False
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return bool(is_random or op._schema.is_mutable or op.namespace != "aten")


def _guarded(function: _Function) -> _Function:
    def call(*arguments: object) -> object:
        # Entering the mode as a context would also set flags that all threads share.
        _push_mode(_HostGuard())
        try:
            return _quiet(function)(*arguments)
        finally:
            _pop_mode()

    call.constants = _constants_of(function)  # type: ignore[attr-defined]
    return call


def _quiet(function: _Function) -> _Function:
    """A traced function's call prints each error that passes through it."""
    return function.forward if isinstance(function, fx.GraphModule) else function


def _constants_of(function: object) -> list[torch.Tensor]:
    """The tensors on the device that a traced function keeps."""
    if not isinstance(function, fx.GraphModule):
        return getattr(function, "constants", [])
    return [
        getattr(module, node.target)
        for module in function.modules()
        if isinstance(module, fx.GraphModule)
        for node in module.graph.find_nodes(op="get_attr")
        if _on_device(getattr(module, node.target, None))
    ]


class _Invariants:
    """What some functions read on each trip: their last arguments, and their constants."""

    def __init__(self, arguments: Sequence[object], *functions: _Function) -> None:
        self.arguments = arguments
        self.tensors = [a for a in arguments if isinstance(a, torch.Tensor)]
        self.tensors += [constant for each in functions for constant in _constants_of(each)]

    def region(self, function: _Function) -> Callable[[_Tensors], list[Any]]:
        """The result takes tensors alone, of which the last stand for ``tensors``."""

        def call(given: _Tensors) -> list[Any]:
            first = len(given) - len(self.tensors)
            stand_ins = iter(given[first:])
            rest = [next(stand_ins) if isinstance(a, torch.Tensor) else a for a in self.arguments]
            return tree_leaves(_guarded(function)(*given[:first], *rest))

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
        following = _quiet(body)(*arguments)
        return _quiet(goes_on)(*following, *arguments[len(carried) :]), *following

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
            leaves, structure = tree_flatten(_quiet(function)(*arguments))
            structures.append(structure)
            return leaves

        return fixed.region(flat)

    results = _C.record_branch(predicate.bool(), branch(if_true), branch(if_false), fixed.tensors)
    return None if results is None else tree_unflatten(results, structures[0])
