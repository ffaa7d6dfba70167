"""``xla_model``'s collectives, on ``torch.distributed``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._distributed import ensure_group
from ._data import moved

Groups = Sequence[Sequence[int]] | None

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
    own = (list(ranks) for ranks in groups or () if dist.get_rank() in ranks)
    return next(own, list(range(dist.get_world_size())))


def _reduction(name: str) -> "dist.ReduceOp.RedOpType":
    if name not in REDUCTIONS:
        raise ValueError(f"expected a reduction among {list(REDUCTIONS)}, but got {name!r}")
    return REDUCTIONS[name]


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, groups: Groups) -> torch.Tensor:  # noqa: ANN401
        context.groups = groups
        total = tensor.clone()
        dist.all_reduce(total, group=_own_group(groups))
        return total

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[object, None]:  # noqa: ANN401
        return _Summed.apply(grad, context.groups), None


def all_reduce(
    reduce_type: str,
    inputs: torch.Tensor | Sequence[torch.Tensor],
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor | Sequence[torch.Tensor]:
    """A tensor gives a new one, and a list is reduced in place."""
    op, group = _reduction(reduce_type), _own_group(groups)
    if isinstance(inputs, torch.Tensor):
        if reduce_type == "sum":
            total: torch.Tensor = _Summed.apply(inputs, groups)
        else:
            dist.all_reduce(total := inputs.detach().clone(), op, group)
        return total if scale == 1 else total * scale
    with torch.no_grad():
        for tensor in inputs:
            dist.all_reduce(tensor, op, group)
        for tensor in inputs if scale != 1 else ():
            tensor.mul_(scale)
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


@torch.no_grad()
def all_gather(
    value: torch.Tensor,
    dim: int = 0,
    groups: Groups = None,
    output: torch.Tensor | None = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    _check_is_tensor("all_gather", value)
    group, members = _own_group(groups), _members(groups)
    value = torch.atleast_1d(value)
    pieces = {rank: torch.empty_like(value) for rank in members}
    dist.all_gather([pieces[rank] for rank in sorted(members)], value, group)
    return _into(output, torch.cat(list(pieces.values()), dim))


@torch.no_grad()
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
    _check_is_tensor("reduce_scatter", input)
    group, members = _own_group(groups), _members(groups)
    pieces = input.tensor_split(shard_count, scatter_dim)
    if shard_count != len(members):
        raise ValueError(f"shard_count is {shard_count}, but there are {len(members)} ranks")
    total = torch.empty_like(pieces[0])
    sent = [pieces[members.index(rank)] for rank in sorted(members)]
    dist.reduce_scatter(total, sent, _reduction(reduce_type), group)
    return _into(output, total if scale == 1 else total * scale)


@torch.no_grad()
def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    return torch.cat(
        _exchanged(value.tensor_split(split_count, split_dimension), groups), concat_dimension
    )


@torch.no_grad()
def collective_permute(value: torch.Tensor, pairs: Sequence[Sequence[int]]) -> torch.Tensor:
    """A rank that is no one's target gets zeros."""
    ensure_group()
    rank, result, works = dist.get_rank(), torch.zeros_like(value), []
    for source, target in pairs:
        if source == target == rank:
            result.copy_(value)
        elif rank in (source, target):
            works.append(
                dist.isend(value, target) if source == rank else dist.irecv(result, source)
            )
    for work in filter(None, works):
        work.wait()
    return result


@torch.no_grad()
def collective_broadcast(
    tensors: Sequence[torch.Tensor],
    root_ordinal: int = 0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> None:
    for tensor in tensors:
        dist.broadcast(tensor, root_ordinal, _own_group(groups))


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    ensure_group()
    all_reduce(
        "sum", [p.grad for p in parameters if p.grad is not None], 1 / len(_members(groups)), groups
    )


def _gather_objects(value: object, groups: Groups = None) -> list[Any]:
    group = _own_group(groups)
    values: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    ensure_group()
    if replicas and len(set(replicas)) != dist.get_world_size():
        raise ValueError("a rendezvous takes all ranks; use torch.distributed.new_group for fewer")
    tags, payloads = zip(*_gather_objects((tag, payload)), strict=True)
    if len(set(tags)) > 1:
        raise RuntimeError(f"the ranks are at different rendezvous: {tags}")
    return list(payloads)


def mesh_reduce(tag: str, data: object, reduce_fn: Callable[[list[Any]], object]) -> object:
    return reduce_fn(_gather_objects(moved(data, "cpu")))
