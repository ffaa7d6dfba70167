"""``xla_model``'s collectives, on ``torch.distributed``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._distributed import ensure_group
from . import _execution, _processes, _runtime
from ._utils import constant_when_traced

Groups = Sequence[Sequence[int]] | None
_Tensors = torch.Tensor | Sequence[torch.Tensor]
_Exchange = Callable[[torch.Tensor], torch.Tensor]

_functional = torch.ops._c10d_functional

REDUCTIONS = {
    "sum": dist.ReduceOp.SUM,
    "mul": dist.ReduceOp.PRODUCT,
    "and": dist.ReduceOp.BAND,
    "or": dist.ReduceOp.BOR,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
}

#: PyTorch's own, for the reductions whose gradient depends on every rank's value.
_OVER_ROWS = {"mul": torch.prod, "min": torch.amin, "max": torch.amax}

_subgroups: dict[tuple[object, ...], dist.ProcessGroup | None] = {}


def group_of(groups: Groups) -> dist.ProcessGroup | None:
    ensure_group()
    if not groups:
        return None
    if not any(dist.get_rank() in ranks for ranks in groups):
        raise ValueError(f"rank {dist.get_rank()} is in none of the groups {groups}")
    key = (dist.group.WORLD, *map(tuple, groups))
    if key not in _subgroups:
        _subgroups[key], _ = dist.new_subgroups_by_enumeration([list(ranks) for ranks in groups])
    return _subgroups[key]


def members_of(groups: Groups) -> list[int]:
    """This rank's group, in the given order. PyTorch's is sorted."""
    ensure_group()
    own = (list(ranks) for ranks in groups or () if dist.get_rank() in ranks)
    return next(own, list(range(dist.get_world_size())))


def _reduction(name: str) -> "dist.ReduceOp.RedOpType":
    if name not in REDUCTIONS:
        raise ValueError(f"expected a reduction among {list(REDUCTIONS)}, but got {name!r}")
    return REDUCTIONS[name]


class _Collective(torch.autograd.Function):
    """Applies an exchange to a tensor, and its adjoint to the gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, exchange: _Exchange, adjoint: _Exchange) -> object:
        ctx.reversed = adjoint, exchange
        return exchange(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[object, None, None]:
        return _Collective.apply(grad, *ctx.reversed), None, None


def with_gradient(tensor: torch.Tensor, exchange: _Exchange, adjoint: _Exchange) -> torch.Tensor:
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return exchange(tensor)
    return _Collective.apply(tensor, exchange, adjoint)  # type: ignore[no-any-return]


@constant_when_traced
def _traceable_group(groups: Groups) -> tuple[str, tuple[int, ...]]:
    return (group_of(groups) or dist.group.WORLD).group_name, tuple(members_of(groups))  # type: ignore[union-attr]


def reduced(tensor: torch.Tensor, reduce_type: str, groups: Groups) -> torch.Tensor:
    """With the gradient of the sum of all ranks' losses."""
    op = _reduction(reduce_type)
    if reduce_type in _OVER_ROWS and tensor.requires_grad and torch.is_grad_enabled():
        return _OVER_ROWS[reduce_type](all_gather(tensor[None], 0, groups), 0)  # type: ignore[operator, no-any-return]

    def exchange(term: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            name = {"mul": "product", "and": "band", "or": "bor"}.get(reduce_type, reduce_type)
            started = _functional.all_reduce(term, name, _traceable_group(groups)[0])
            return _functional.wait_tensor(started)  # type: ignore[no-any-return]
        dist.all_reduce(total := term.clone(), op, group_of(groups))
        return total

    return with_gradient(tensor, exchange, exchange)


def _has_history(tensor: torch.Tensor) -> bool:
    """A leaf, or a view of one, is only given another value."""
    root = tensor if tensor._base is None else tensor._base
    return torch.is_grad_enabled() and root.grad_fn is not None


def all_reduce(
    reduce_type: str,
    inputs: torch.Tensor | Sequence[torch.Tensor],
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor | Sequence[torch.Tensor]:
    """Reduces over the ranks, times ``scale``: a tensor into a new one, and a list in place."""
    if isinstance(inputs, torch.Tensor):
        total = reduced(inputs, reduce_type, groups)
        return total if scale == 1 else total * scale
    for tensor in inputs:
        if _has_history(tensor):
            tensor.copy_(reduced(tensor, reduce_type, groups))
        else:
            dist.all_reduce(tensor.detach(), _reduction(reduce_type), group_of(groups))
    for tensor in inputs if scale != 1 else ():
        (tensor if _has_history(tensor) else tensor.detach()).mul_(scale)
    return inputs


def _exchanged(pieces: Sequence[torch.Tensor], groups: Groups) -> list[torch.Tensor]:
    group, members = group_of(groups), members_of(groups)
    if len(pieces) != len(members) or any(piece.shape != pieces[0].shape for piece in pieces):
        raise ValueError(f"expected to split a tensor evenly among {len(members)} ranks")
    received = {rank: torch.empty_like(pieces[0]) for rank in members}
    sent = [pieces[members.index(rank)] for rank in sorted(members)]
    dist.all_to_all([received[rank] for rank in sorted(members)], sent, group)
    return list(received.values())


def _for_each(name: str, collective: _Exchange, values: Any, output: Any) -> Any:
    """Of one tensor, or of each in a list."""
    if isinstance(values, torch.Tensor):
        return collective(values) if output is None else _fill(output, collective(values))
    if not isinstance(values, list | tuple):
        raise TypeError(f"{name} takes a tensor or a list of them, not {type(values).__name__}")
    outputs = [None] * len(values) if output is None else output
    if isinstance(outputs, torch.Tensor) or len(outputs) != len(values):
        raise ValueError(f"{name} needs a list with an output for each of {len(values)} inputs")
    pairs = zip(values, outputs, strict=True)
    return [_for_each(name, collective, value, place) for value, place in pairs]


def _fill(place: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """As in PyTorch/XLA, an output takes the result's shape."""
    if place.shape != result.shape:
        place.resize_(result.shape)
    return place.copy_(result)


def gathered(value: torch.Tensor, dim: int, groups: Groups) -> torch.Tensor:
    if torch.compiler.is_compiling():
        name, ranks = _traceable_group(groups)
        started = _functional.all_gather_into_tensor(value[None].contiguous(), len(ranks), name)
        rows = _functional.wait_tensor(started)
        return torch.cat([rows[sorted(ranks).index(rank)] for rank in ranks], dim)
    group, members = group_of(groups), members_of(groups)
    pieces = {rank: torch.empty_like(value) for rank in members}
    dist.all_gather([pieces[rank] for rank in sorted(members)], value, group)
    return torch.cat(list(pieces.values()), dim)


def _scattered(value: torch.Tensor, reduce_type: str, dim: int, groups: Groups) -> torch.Tensor:
    group, members = group_of(groups), members_of(groups)
    pieces = value.tensor_split(len(members), dim)
    total = torch.empty_like(pieces[0])
    sent = [pieces[members.index(rank)] for rank in sorted(members)]
    dist.reduce_scatter(total, sent, _reduction(reduce_type), group)
    return total


def all_gather(
    value: _Tensors,
    dim: int = 0,
    groups: Groups = None,
    output: _Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """Returns every rank's ``value``, joined along ``dim``; for a list, a list of those."""

    def collective(tensor: torch.Tensor) -> torch.Tensor:
        return with_gradient(
            torch.atleast_1d(tensor),
            lambda part: gathered(part, dim, groups),
            lambda grad: _scattered(grad, "sum", dim, groups),
        )

    return _for_each("all_gather", collective, value, output)


def reduce_scatter(
    reduce_type: str,
    input: _Tensors,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: _Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Any:
    """Returns this rank's part of the reduced ``input``, times ``scale``; for a list, a list."""
    if shard_count != len(members := members_of(groups)):
        raise ValueError(f"shard_count is {shard_count}, but there are {len(members)} ranks")

    def collective(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.size(scatter_dim) % shard_count:
            raise ValueError(f"expected to split a tensor evenly among {shard_count} ranks")
        if reduce_type in _OVER_ROWS and tensor.requires_grad:
            parts = reduced(tensor, reduce_type, groups).tensor_split(shard_count, scatter_dim)
            return parts[members.index(dist.get_rank())] * scale
        total = with_gradient(
            tensor,
            lambda terms: _scattered(terms, reduce_type, scatter_dim, groups),
            lambda grad: gathered(grad, scatter_dim, groups),
        )
        return total if scale == 1 else total * scale

    return _for_each("reduce_scatter", collective, input, output)


def all_gather_bucketized(
    input_list: Sequence[torch.Tensor],
    *args: Any,
    bucket_cap_mb: int = 160,
    **options: Any,
) -> Any:
    """``all_gather`` of a list. Each tensor is a bucket of its own."""
    return all_gather(input_list, *args, **options)


def reduce_scatter_bucketized(
    reduce_type: str,
    input_list: Sequence[torch.Tensor],
    *args: Any,
    bucket_cap_mb: int = 160,
    **options: Any,
) -> Any:
    """``reduce_scatter`` of a list. Each tensor is a bucket of its own."""
    return reduce_scatter(reduce_type, input_list, *args, **options)


def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    """Sends each rank one piece of ``value``, and returns the pieces that arrive, joined."""

    def along(split: int, concat: int) -> _Exchange:
        return lambda t: torch.cat(_exchanged(t.tensor_split(split_count, split), groups), concat)

    return with_gradient(
        value, along(split_dimension, concat_dimension), along(concat_dimension, split_dimension)
    )


def _permuted(value: torch.Tensor, pairs: Sequence[Sequence[int]]) -> torch.Tensor:
    """Each rank gets the sum of what it is sent."""
    rank, terms, works = dist.get_rank(), [], []
    for source, target in pairs:
        if source == target == rank:
            terms.append(value.clone())
        elif source == rank:
            works.append(dist.isend(value, target))
        elif target == rank:
            terms.append(torch.empty_like(value))
            works.append(dist.irecv(terms[-1], source))
    for work in filter(None, works):
        work.wait()
    return sum(terms[1:], terms[0]) if terms else torch.zeros_like(value)


def collective_permute(value: torch.Tensor, pairs: Sequence[Sequence[int]]) -> torch.Tensor:
    """Sends ``value`` along (source, target) ``pairs``, and returns what arrives, or zeros."""
    ensure_group()
    back = [(target, source) for source, target in pairs]
    return with_gradient(value, lambda t: _permuted(t, pairs), lambda t: _permuted(t, back))


def collective_broadcast(
    tensors: Sequence[torch.Tensor],
    root_ordinal: int = 0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> None:
    """Overwrites ``tensors`` with those of the rank ``root_ordinal``."""
    group = group_of(groups)

    def spread(tensor: torch.Tensor) -> torch.Tensor:
        dist.broadcast(copy := tensor.clone(), root_ordinal, group)
        return copy

    def collected(grad: torch.Tensor) -> torch.Tensor:
        dist.reduce(total := grad.clone(), root_ordinal, group=group)
        return total if dist.get_rank() == root_ordinal else total.zero_()

    for tensor in tensors:
        if _has_history(tensor):
            tensor.copy_(with_gradient(tensor, spread, collected))
        else:
            dist.broadcast(tensor.detach(), root_ordinal, group)


def broadcast_master_param(model: torch.nn.Module) -> None:
    """Gives ``model`` the parameters and buffers that it has on rank 0."""
    if _processes.world_size() > 1:
        collective_broadcast([*model.parameters(), *model.buffers()])
    _execution.sync()


def fetch_gradients(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Returns the gradients of ``optimizer``'s parameters."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    return [p.grad for p in parameters if p.grad is not None]


def _part_to_average(gradient: Any, members: Sequence[int]) -> torch.Tensor | None:
    if not hasattr(gradient, "device_mesh"):
        return gradient  # type: ignore[no-any-return]
    shared = set(gradient.device_mesh.mesh.flatten().tolist()) & set(members)
    if 1 < len(shared) < len(members):
        raise ValueError(
            f"a gradient is sharded over some of the ranks {members}; give groups of the ranks "
            "that hold the same shard"
        )
    return None if len(shared) == len(members) else gradient.to_local()


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Averages the gradients of ``optimizer``'s parameters over the ranks, in place.

    With SPMD, and for a parameter that is sharded over those ranks, that has been done.
    """
    if _processes.world_size() > 1 and not _runtime.is_spmd():
        members = members_of(groups)
        parts = (_part_to_average(gradient, members) for gradient in fetch_gradients(optimizer))
        all_reduce("sum", [part for part in parts if part is not None], 1 / len(members), groups)


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: dict[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> object:
    """Returns ``optimizer.step()``, after ``reduce_gradients``. ``barrier`` ends with a sync."""
    reduce_gradients(optimizer, groups)
    loss = optimizer.step(**(optimizer_args or {}))
    if barrier:
        _execution.sync()
    return loss
