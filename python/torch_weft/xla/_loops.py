"""``scan`` and its kin, on PyTorch's operators, which weft records as loops."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch._dynamo
import torch._higher_order_ops
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from ._nested import with_tensors

_Step = Callable[[Any, Any], tuple[Any, Any]]
_NONE = "weft: none"

_untraceable: set[object] = set()


def _copied(tree: object) -> Any:
    """PyTorch's loops refuse aliases and writes to arguments, and want one layout throughout."""
    return tree_map_only(
        torch.Tensor, lambda t: t.clone(memory_format=torch.contiguous_format), tree
    )


def _tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if leaf is not None]


def _refilled(like: object, tensors: Sequence[torch.Tensor]) -> Any:
    """The inverse of ``_tensors_in``."""
    leaves, structure = tree_flatten(like)
    rest = iter(tensors)
    return tree_unflatten([None if leaf is None else next(rest) for leaf in leaves], structure)


def _unrolled(fn: _Step, carry: object, xs: object) -> tuple[Any, Any]:
    ys = []
    for row in zip(*(x.unbind() for x in _tensors_in(xs)), strict=True):
        carry, y = fn(_copied(carry), _copied(_refilled(xs, row)))
        ys.append(y)
    columns = zip(*map(_tensors_in, ys), strict=True)
    return carry, _refilled(ys[0], [torch.stack(column) for column in columns])


def _looped(fn: _Step, init: object, xs: object) -> tuple[Any, Any]:
    # PyTorch's scan wants something to carry and something to stack, and no None in either.
    spare = _tensors_in(xs)[0].new_zeros((), dtype=torch.float32)

    def step(carried: list[torch.Tensor], row: list[torch.Tensor]) -> tuple[Any, Any]:
        carry, y = fn(_refilled(init, _copied(carried[1:])), _refilled(xs, _copied(row)))
        return _copied([carried[0], *_tensors_in(carry)]), _copied((carried[0], _boxed(y)))

    carried, (_, ys) = torch._higher_order_ops.scan(
        step, _copied([spare, *_tensors_in(init)]), _copied(_tensors_in(xs))
    )
    return _refilled(init, carried[1:]), _unboxed(ys)


def _boxed(tree: object) -> Any:
    """Has an empty container that nothing else uses stand for each None."""
    leaves, structure = tree_flatten(tree)
    return tree_unflatten([{_NONE: ()} if leaf is None else leaf for leaf in leaves], structure)


def _unboxed(tree: object) -> Any:
    leaves, structure = tree_flatten(tree, lambda x: isinstance(x, dict) and _NONE in x)
    return tree_unflatten([None if isinstance(x, dict) else x for x in leaves], structure)


# Outside a compiled function, PyTorch would trace the gradient again on each call.
_compiled_loop = torch.compile(_looped, backend="weft", fullgraph=True, dynamic=False)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return getattr(tensor, "global_tensor", tensor)


def scan(
    fn: _Step, init: object, xs: object, partition_fn: object = None, is_fn_pure: bool = False
) -> tuple[Any, Any]:
    """Runs ``carry, y = fn(carry, x)`` for each row of ``xs``. Returns it and the stacked ``y``.

    It is one loop in the graph, and so is its gradient. What PyTorch cannot trace is recorded row
    by row, with a warning. PyTorch chooses what to keep for the gradient, and when to trace again,
    so ``partition_fn`` and ``is_fn_pure`` are ignored.
    """
    if not callable(fn):
        raise ValueError(f"scan takes a function, not {fn!r}")
    return _scan(fn, init, xs, getattr(fn, "__code__", type(fn)))


def _scan(fn: _Step, init: object, xs: object, kind: object) -> tuple[Any, Any]:
    """``kind`` stands for the code that ``fn`` runs."""
    lengths = {len(x) if x.dim() else 0 for x in _tensors_in(xs)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"the tensors of xs need one length above 0, but have {sorted(lengths)}")
    if torch.compiler.is_compiling():
        return _looped(fn, init, xs)
    if kind in _untraceable:
        return _unrolled(fn, init, xs)
    try:
        # All of a program's scans share the one function's count of compiles.
        with torch._dynamo.utils.disable_cache_limit():
            return _compiled_loop(fn, *with_tensors((init, xs), _plain))
    except torch._dynamo.exc.TorchDynamoException as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
    # An error of the program's own is raised here, as it would be in a plain loop.
    results = _unrolled(fn, init, xs)
    _untraceable.add(kind)
    warnings.warn(f"scan records each row, as PyTorch cannot trace it: {reason}", stacklevel=3)
    return results


def _state_of(layer: nn.Module) -> dict[str, torch.Tensor]:
    return dict([*layer.named_parameters(), *layer.named_buffers()])


def scan_layers(
    layers: Iterable[nn.Module],
    input_data: object,
    partition_fn: object = None,
    is_layer_pure: bool = False,
) -> Any:
    """Applies ``layers`` in turn, as a ``scan`` of the first one over the weights of all.

    A tuple is passed as several arguments. What a layer writes to its buffers is kept.
    """
    if not (layers := list(layers)):
        return input_data
    first, states = layers[0], [_state_of(layer) for layer in layers]
    for number, state in enumerate(states):
        if state.keys() != states[0].keys():
            raise ValueError(
                f"layers 0 and {number} have mismatched keys: {list(states[0])} and {list(state)}"
            )
        for name, tensor in state.items():
            if tensor.shape != states[0][name].shape:
                raise ValueError(
                    f"Shape mismatch in {name}: layer 0 has {list(states[0][name].shape)}, "
                    f"and layer {number} {list(tensor.shape)}"
                )
    weights = {name: torch.stack([state[name] for state in states]) for name in states[0]}
    buffers = [name for name, _ in first.named_buffers()]

    def step(carry: Any, row: tuple[dict[str, torch.Tensor], object]) -> tuple[Any, Any]:
        state = row[0]
        result = torch.func.functional_call(
            first, state, carry if type(carry) is tuple else (carry,)
        )
        return result, [state[name].detach() for name in buffers]

    # Layers may have no weights to count them by.
    numbers = torch.arange(len(layers), device=_tensors_in(input_data)[0].device)
    result, written = _scan(step, input_data, (weights, numbers), tuple(map(type, first.modules())))
    for name, rows in zip(buffers, written, strict=True):
        for state, row in zip(states, rows, strict=True):
            state[name].data.copy_(row)
    return result


def while_loop(
    cond_fn: Callable[..., torch.Tensor],
    body_fn: Callable[..., Sequence[torch.Tensor]],
    carried_inputs: Sequence[torch.Tensor],
    additional_inputs: Sequence[object] | None = None,
) -> Any:
    """PyTorch's ``while_loop``. Both functions also get the ``additional_inputs``."""
    fixed = tuple(additional_inputs or ())
    return torch._higher_order_ops.while_loop(
        lambda *carried: cond_fn(*carried, *fixed).clone(),
        lambda *carried: _copied(tuple(body_fn(*_copied(carried), *fixed))),
        _copied(tuple(carried_inputs)),
    )


def fori_loop(
    lower: torch.Tensor | int,
    upper: torch.Tensor | int,
    body_fun: Callable[..., Any],
    *input_value: torch.Tensor,
) -> Any:
    """Applies ``body_fun`` ``upper - lower`` times. Returns the spent count and the values."""
    return while_loop(
        lambda left, *_: left > 0,
        lambda left, *values: (left - 1, *tree_leaves(body_fun(*values))),
        (torch.as_tensor(upper - lower, device=input_value[0].device), *input_value),
    )
