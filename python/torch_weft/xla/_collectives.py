"""``xla_model``'s collectives, on ``torch.distributed``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._distributed import ensure_group
from ._data import moved

Groups = Sequence[Sequence[int]] | None
_Exchange = Callable[[torch.Tensor], torch.Tensor]

REDUCTIONS = {
    "sum": dist.ReduceOp.SUM,
    "mul": dist.ReduceOp.PRODUCT,
    "and": dist.ReduceOp.BAND,
    "or": dist.ReduceOp.BOR,
    "min": dist.ReduceOp.MIN,
    "max": dist.ReduceOp.MAX,
}

_subgroups: dict[tuple[object, ...], dist.ProcessGroup | None] = {}


def _own_group(groups: Groups) -> dist.ProcessGroup | None:
    ensure_group()
    if not groups:
        return None
    if not any(dist.get_rank() in ranks for ranks in groups):
        raise ValueError(f"rank {dist.get_rank()} is in none of the groups {groups}")
    key = (dist.group.WORLD, *map(tuple, groups))
    if key not in _subgroups:
        _subgroups[key], _ = dist.new_subgroups_by_enumeration([list(ranks) for ranks in groups])
    return _subgroups[key]


def _members(groups: Groups) -> list[int]:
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
    def forward(ctx: Any, tensor: torch.Tensor, exchange: _Exchange, adjoint: _Exchange) -> object:  # noqa: ANN401
        ctx.reversed = adjoint, exchange
        return exchange(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[object, None, None]:  # noqa: ANN401
        return _Collective.apply(grad, *ctx.reversed), None, None


_with_gradient: Callable[[torch.Tensor, _Exchange, _Exchange], torch.Tensor] = _Collective.apply


def _if_summed(reduce_type: str, adjoint: _Exchange) -> _Exchange:
    def refuse(_: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError(f"a {reduce_type!r} over ranks has no gradient; detach it")

    return adjoint if reduce_type == "sum" else refuse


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
    op, group = _reduction(reduce_type), _own_group(groups)

    def reduced(tensor: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(total := tensor.clone(), op, group)
        return total

    if isinstance(inputs, torch.Tensor):
        total = _with_gradient(inputs, reduced, _if_summed(reduce_type, reduced))
        return total if scale == 1 else total * scale
    for tensor in inputs:
        if _has_history(tensor):
            tensor.copy_(_with_gradient(tensor, reduced, _if_summed(reduce_type, reduced)))
        else:
            dist.all_reduce(tensor.detach(), op, group)
    for tensor in inputs if scale != 1 else ():
        (tensor if _has_history(tensor) else tensor.detach()).mul_(scale)
    return inputs


def _exchanged(pieces: Sequence[torch.Tensor], groups: Groups) -> list[torch.Tensor]:
    group, members = _own_group(groups), _members(groups)
    if len(pieces) != len(members) or any(piece.shape != pieces[0].shape for piece in pieces):
        raise ValueError(f"expected to split a tensor evenly among {len(members)} ranks")
    received = {rank: torch.empty_like(pieces[0]) for rank in members}
    sent = [pieces[members.index(rank)] for rank in sorted(members)]
    dist.all_to_all([received[rank] for rank in sorted(members)], sent, group)
    return list(received.values())


def _into(output: torch.Tensor | None, result: torch.Tensor) -> torch.Tensor:
    return result if output is None else output.copy_(result)


def _check_is_tensor(name: str, value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"weft's {name} takes one tensor; call it for each of a list")


def _gathered(value: torch.Tensor, dim: int, groups: Groups) -> torch.Tensor:
    group, members = _own_group(groups), _members(groups)
    pieces = {rank: torch.empty_like(value) for rank in members}
    dist.all_gather([pieces[rank] for rank in sorted(members)], value, group)
    return torch.cat(list(pieces.values()), dim)


def _scattered(value: torch.Tensor, reduce_type: str, dim: int, groups: Groups) -> torch.Tensor:
    group, members = _own_group(groups), _members(groups)
    pieces = value.tensor_split(len(members), dim)
    total = torch.empty_like(pieces[0])
    sent = [pieces[members.index(rank)] for rank in sorted(members)]
    dist.reduce_scatter(total, sent, _reduction(reduce_type), group)
    return total


def all_gather(
    value: torch.Tensor,
    dim: int = 0,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    """Returns every rank's ``value``, joined along ``dim``."""
    _check_is_tensor("all_gather", value)
    whole = _with_gradient(
        torch.atleast_1d(value),
        lambda part: _gathered(part, dim, groups),
        lambda grad: _scattered(grad, "sum", dim, groups),
    )
    return _into(output, whole)


def reduce_scatter(
    reduce_type: str,
    input: torch.Tensor,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    """Returns this rank's part, along ``scatter_dim``, of the reduced ``input`` times ``scale``."""
    _check_is_tensor("reduce_scatter", input)
    if shard_count != (ranks := len(_members(groups))):
        raise ValueError(f"shard_count is {shard_count}, but there are {ranks} ranks")
    total = _with_gradient(
        input,
        lambda terms: _scattered(terms, reduce_type, scatter_dim, groups),
        _if_summed(reduce_type, lambda grad: _gathered(grad, scatter_dim, groups)),
    )
    return _into(output, total if scale == 1 else total * scale)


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

    return _with_gradient(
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
    return _with_gradient(value, lambda t: _permuted(t, pairs), lambda t: _permuted(t, back))


def collective_broadcast(
    tensors: Sequence[torch.Tensor],
    root_ordinal: int = 0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> None:
    """Overwrites ``tensors`` with those of the rank ``root_ordinal``."""
    group = _own_group(groups)

    def spread(tensor: torch.Tensor) -> torch.Tensor:
        dist.broadcast(copy := tensor.clone(), root_ordinal, group)
        return copy

    def collected(grad: torch.Tensor) -> torch.Tensor:
        dist.reduce(total := grad.clone(), root_ordinal, group=group)
        return total if dist.get_rank() == root_ordinal else total.zero_()

    for tensor in tensors:
        if _has_history(tensor):
            tensor.copy_(_with_gradient(tensor, spread, collected))
        else:
            dist.broadcast(tensor.detach(), root_ordinal, group)


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Averages the gradients of ``optimizer``'s parameters over the ranks, in place."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    gradients = [p.grad for p in parameters if p.grad is not None]
    all_reduce("sum", gradients, 1 / len(_members(groups)), groups)


def _gather_objects(value: object) -> list[Any]:
    ensure_group()
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for all ranks to reach ``tag``, and returns the ``payload`` of each."""
    ensure_group()
    if replicas and len(set(replicas)) != dist.get_world_size():
        raise ValueError("a rendezvous takes all ranks; use torch.distributed.new_group for fewer")
    tags, payloads = zip(*_gather_objects((tag, payload)), strict=True)
    if len(set(tags)) > 1:
        raise RuntimeError(f"the ranks are at different rendezvous: {tags}")
    return list(payloads)


def mesh_reduce(tag: str, data: object, reduce_fn: Callable[[list[Any]], object]) -> object:
    """Returns ``reduce_fn`` of the list of every rank's ``data``, on the host."""
    return reduce_fn(_gather_objects(moved(data, "cpu")))
