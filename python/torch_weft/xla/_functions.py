"""``torch_xla.core.functions``. Its collectives pass back this rank's own gradient alone."""

import torch

from .._distributed import ensure_group
from . import _collectives, _runtime
from ._collectives import Groups, with_gradient


def all_gather(value: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """Returns every rank's ``value``, joined along ``dim``. No gradients are exchanged."""
    return _gathered(value, dim, None)


def _gathered(value: torch.Tensor, dim: int, groups: Groups) -> torch.Tensor:
    members = _collectives.members_of(groups)
    place = members.index(_runtime.global_ordinal())
    return with_gradient(
        torch.atleast_1d(value),
        lambda part: _collectives.gathered(part, dim, groups),
        lambda grad: grad.tensor_split(len(members), dim)[place].clone(),
    )


def all_reduce(
    reduce_type: str, value: torch.Tensor, scale: float = 1.0, groups: Groups = None
) -> torch.Tensor:
    """Returns ``value`` reduced over the ranks, times ``scale``. No gradients are exchanged."""

    def reduced(tensor: torch.Tensor) -> torch.Tensor:
        return _collectives.reduced(tensor.detach(), reduce_type, groups)

    if reduce_type == "mul":
        total = _gathered(value[None], 0, groups).prod(0, dtype=value.dtype)
    elif reduce_type in ("min", "max"):
        total = torch.where(value == (extreme := reduced(value)), value, extreme)
    else:
        total = with_gradient(value, reduced, torch.clone)
    return total if scale == 1 else total * scale


def distributed_mm(w: torch.Tensor, x: torch.Tensor, split: int = 1) -> torch.Tensor:
    """Returns the product of ``x`` by the matrix of which each rank has some columns in ``w``."""
    whole: torch.Tensor = _collectives.all_gather(w, 1)
    return whole @ x


class SyncBatchNorm(torch.nn.SyncBatchNorm):
    """PyTorch's, which joins the job if the program has not."""

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        ensure_group()
        super().__init__(num_features, eps, momentum)
