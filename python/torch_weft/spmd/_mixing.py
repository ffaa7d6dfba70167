"""Lets an unmodified model run with a few of its tensors sharded.

DTensor asks ``_propagate`` about each new combination of an operator and its operands' placements.
It remembers an answer that is a sharding. Any other answer is the call's result.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpInfo, OutputSharding
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from .._patches.parallel import dtensor_hooks
from . import _locals, _scalars
from ._gathering import report, run_gathered
from ._operands import Call, is_replicated, moved, whole
from ._rules import RULES
from ._views import view_of_copy, write_through

_Operator = torch._ops.OpOverload
_dispatcher = DTensor._op_dispatcher


def _run(call: Call, info: OpInfo, sharding: OutputSharding) -> Any:  # noqa: ANN401
    """What DTensor would do next, but for remembering the sharding."""
    info.output_sharding = sharding
    local = _dispatcher._dispatch_get_local_results_slow_path(call.op, call.args, info)
    written = call.written()
    write_through(written)
    return written[0] if written else _dispatcher.wrap(local, sharding.output_spec)


def _wanted_of_first(call: Call, sharding: OutputSharding) -> DTensorSpec | None:
    """Where the first operand has to go, if it cannot stay."""
    if not sharding.needs_redistribute or sharding.redistribute_schema is None:
        return None
    wanted, first = sharding.redistribute_schema.args_schema[0], call.args[0]
    if not isinstance(wanted, DTensorSpec):
        return None
    placed = first.placements if isinstance(first, DTensor) else (Replicate(),) * wanted.mesh.ndim
    return None if wanted.placements == placed else wanted


def _misses_its_target(call: Call, sharding: OutputSharding) -> bool:
    """DTensor would write to a copy, or relabel a tensor that others may be views of."""
    if torch.Tag.inplace_view in call.op.tags:
        return False
    replicas = (Replicate(),) * call.mesh().ndim
    return (
        call.written()[0] is call.args[0] and _wanted_of_first(call, sharding) is not None
    ) or any(
        isinstance(spec, DTensorSpec) and spec.placements != getattr(target, "placements", replicas)
        for target, spec in zip(call.written(), tree_leaves(sharding.output_spec), strict=False)
    )


def _without_rule(call: Call) -> object:
    base = call.args[0] if call.args else None
    if call.op.is_view and isinstance(base, DTensor) and not is_replicated(base):
        result = view_of_copy(call, [Replicate()] * base.device_mesh.ndim)
        report(call)
        return result
    result = run_gathered(call)
    write_through(call.written())
    for target in call.written():
        if isinstance(target, DTensor) and _is_partial_scalar(target._spec):
            _scalars.note(target)
    return result


def _is_partial_scalar(spec: object) -> bool:
    return (
        isinstance(spec, DTensorSpec)
        and spec.shape.numel() == 1
        and any(placement.is_partial() for placement in spec.placements)
    )


def _is_masked(placement: object) -> bool:
    return isinstance(placement, Partial) and hasattr(placement, "mask_buffer")


def _puts_through_wide_mask(call: Call) -> bool:
    """DTensor takes each index for one dimension, and would leave the mask's others sharded."""
    return "index_put" in call.op.name() and any(
        index is not None and index.dtype == torch.bool and index.dim() > 1
        for index in call.args[1]
    )


def _checked(call: Call, info: OpInfo, sharding: OutputSharding) -> object:
    spec = sharding.output_spec
    if call.written() and _misses_its_target(call, sharding):
        return _without_rule(call)
    if call.op.is_view and (wanted := _wanted_of_first(call, sharding)) is not None:
        return view_of_copy(call, wanted.placements)
    if isinstance(spec, DTensorSpec) and any(map(_is_masked, spec.placements)):
        # The mask of a sharded lookup serves only once, and only for this shape.
        summed = [Replicate() if _is_masked(p) else p for p in spec.placements]
        return moved(_run(call, info, sharding), spec.mesh, summed)
    if _is_partial_scalar(spec):
        return _scalars.note(_run(call, info, sharding), call)
    return sharding


def _propagate(
    propagate: Callable[..., object],
    op: _Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    info: OpInfo,
    *rest: object,
    **named: object,
) -> object:
    call = Call(op, args, kwargs)
    if not call.is_on_weft():
        return propagate(op, args, kwargs, info, *rest, **named)
    if op is torch.ops.aten._local_scalar_dense.default and not is_replicated(args[0]):
        return _scalars.total(args[0]).item()
    if op in RULES and (result := RULES[op](call)) is not NotImplemented:
        return result
    if _puts_through_wide_mask(call):
        return _without_rule(call)
    try:
        answer = propagate(op, args, kwargs, info, *rest, **named)
    except RuntimeError:
        answer = NotImplemented
    if answer is NotImplemented:
        return _without_rule(call)
    return _checked(call, info, answer) if isinstance(answer, OutputSharding) else answer


def _finish(
    finish: Callable[..., object],
    op: _Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *rest: object,
) -> object:
    """DTensor lets an operator write to a plain tensor, and then refuses to return that."""
    written = Call(op, args, kwargs).written()
    if torch.Tag.inplace_view not in op.tags:
        write_through(written)
    is_plain = len(written) == 1 and not isinstance(written[0], DTensor)
    return written[0] if is_plain and op._schema.returns else finish(op, args, kwargs, *rest)


def _handle(
    stock: Callable[..., object], op: _Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> object:
    call = Call(op, args, kwargs)
    result = RULES[op](call) if op in RULES and call.is_on_weft() else NotImplemented
    return stock(op, args, kwargs) if result is NotImplemented else result


def _place_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A partial gradient would otherwise be added up anew by each operator of the step."""
    for parameter in (p for group in optimizer.param_groups for p in group["params"]):
        grad = parameter.grad
        if not isinstance(grad, DTensor) or grad.device_mesh.device_type != "weft":
            continue
        if not isinstance(parameter, DTensor):
            parameter.grad = whole(grad)
        elif grad.placements != parameter.placements:
            parameter.grad = grad.redistribute(placements=parameter.placements)


@functools.cache
def _install() -> None:
    dtensor_hooks.update(propagate=_propagate, finish=_finish, handle=_handle)
    torch._C._clear_DTensor_sharding_propagator_cache()
    _locals.install()
    register_optimizer_step_pre_hook(_place_gradients)
    warnings.filterwarnings("ignore", "Found a non-scalar tensor with numel=1")


def allow() -> None:
    """Plain tensors count as replicated in the calling thread, and in its backward passes."""
    _install()
    _dispatcher._allow_implicit_replication = True
