"""Lets an unmodified model run with a few of its tensors sharded."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

import torch

from .._distributed import dtensor_hooks
from .._metrics import note_gather

_Operator = torch._ops.OpOverload
_successors = WeakTensorKeyDictionary()


def _replicated(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)


def _whole(tensor: DTensor) -> torch.Tensor:
    mesh = tensor.device_mesh
    return tensor.detach().redistribute(mesh, [Replicate()] * mesh.ndim)._local_tensor


def _written(op: _Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
    return tree_leaves([given.get(a.name) for a in op._schema.arguments if a.is_write])


@torch.no_grad()
def _run_gathered(op: _Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """This is below autograd, which has already taken note of the operator."""
    sharded = {id(t): t for t in tree_leaves((args, kwargs)) if isinstance(t, DTensor)}
    mesh = next(iter(sharded.values())).device_mesh
    wholes = {key: _whole(tensor) for key, tensor in sharded.items()}
    plain_args, plain_kwargs = tree_map_only(DTensor, lambda t: wholes[id(t)], (args, kwargs))
    result = op(*plain_args, **plain_kwargs)

    originals = {}
    for target in _written(op, args, kwargs):
        whole = wholes.get(id(target), target)
        originals[id(whole)] = target
        if isinstance(target, DTensor) and whole is not target._local_tensor:
            update = _replicated(whole, target.device_mesh).redistribute(
                placements=target.placements
            )
            target._local_tensor.copy_(update._local_tensor)
    if not all(p.is_replicate() for t in sharded.values() for p in t.placements):
        note_gather(str(op))
        warnings.warn(
            f"weft gathers the inputs of {op}, which has no rule for their sharding", stacklevel=5
        )
    return tree_map_only(
        torch.Tensor,
        lambda t: originals[id(t)] if id(t) in originals else _replicated(t, mesh),
        result,
    )


def _propagate_or_gather(
    propagate: Callable[..., object],
    op: _Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *rest: object,
    **named: object,
) -> object:
    try:
        return propagate(op, args, kwargs, *rest, **named)
    except RuntimeError:
        meshes = {t.device_mesh for t in tree_leaves((args, kwargs)) if isinstance(t, DTensor)}
        if len(meshes) != 1 or meshes.pop().device_type != "weft":
            raise
    return _run_gathered(op, args, kwargs)


def _finish(
    finish: Callable[..., object], op: _Operator, args: tuple[Any, ...], *rest: object
) -> object:
    """DTensor lets an operator write to a plain tensor, and then refuses to return that."""
    is_plain = args and isinstance(args[0], torch.Tensor) and not isinstance(args[0], DTensor)
    return args[0] if is_plain and op._schema.arguments[0].is_write else finish(op, args, *rest)


def succeed(old: torch.Tensor, new: torch.Tensor) -> None:
    """Has optimizers that hold the old parameter train the new one."""
    _successors[old] = new


def _adopt_successors(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups if _successors else ():
        for position, parameter in enumerate(group["params"]):
            while (successor := _successors.get(parameter)) is not None:
                if parameter in optimizer.state:
                    optimizer.state[successor] = optimizer.state.pop(parameter)
                parameter = group["params"][position] = successor


def _place_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A partial gradient would otherwise be added up anew by each operator of the step."""
    for parameter in (p for group in optimizer.param_groups for p in group["params"]):
        grad = parameter.grad
        if not isinstance(grad, DTensor) or grad.device_mesh.device_type != "weft":
            continue
        if not isinstance(parameter, DTensor):
            parameter.grad = _whole(grad)
        elif grad.placements != parameter.placements:
            parameter.grad = grad.redistribute(placements=parameter.placements)


@functools.cache
def _install() -> None:
    dtensor_hooks.update(propagate=_propagate_or_gather, finish=_finish)
    register_optimizer_step_pre_hook(_adopt_successors)
    register_optimizer_step_pre_hook(_place_gradients)
    warnings.filterwarnings("ignore", "Found a non-scalar tensor with numel=1")


def allow() -> None:
    """Plain tensors count as replicated in the calling thread, and in its backward passes."""
    _install()
    DTensor._op_dispatcher._allow_implicit_replication = True
