import contextlib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, distribute_tensor

from . import _mixing, _partitioned
from ._aliases import Aliases
from ._mesh import Axes, LocalMesh, Mesh, Spec, axes_for, device_mesh_of, placements_of
from ._operands import replicated
from ._views import is_copy

_Target = TypeVar("_Target", torch.Tensor, nn.Module)


def _sharded(tensor: torch.Tensor, mesh: DeviceMesh, placements: list[Placement]) -> torch.Tensor:
    if isinstance(tensor, DTensor):
        return tensor.redistribute(mesh, placements)
    if tensor.is_leaf:
        return distribute_tensor(tensor, mesh, placements, src_data_rank=None)
    return replicated(tensor, mesh).redistribute(mesh, placements)


def _of_rank_0(tensor: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    if isinstance(tensor, DTensor):
        return tensor.detach()
    return distribute_tensor(tensor.detach(), mesh).to_local()


def _shard_in_place(
    tensor: torch.Tensor,
    value: torch.Tensor,
    mesh: DeviceMesh,
    placements: list[Placement],
    aliases: Aliases,
) -> None:
    if isinstance(tensor, DTensor):
        if (tensor.device_mesh, tensor.placements) == (mesh, tuple(placements)):
            return
        if is_copy(tensor):
            raise ValueError(
                "a parameter shares memory with a sharded one, in another layout; "
                "shard only one of them, or give it memory of its own with clone()"
            )
    shards: Any = _sharded(value, mesh, placements)
    # A shard that is a view would keep the whole alive.
    shards._local_tensor = shards._local_tensor.clone()
    if isinstance(tensor, DTensor):
        aliases.reshard(tensor, shards)
    else:
        aliases.become(tensor, shards, value)


def _shard_parameters(
    chosen: Mapping[torch.Tensor, Axes], mesh: DeviceMesh, aliases: Aliases
) -> None:
    for parameter, axes in chosen.items():
        if isinstance(mesh, LocalMesh):
            _partitioned.shard_in_place(parameter, mesh, axes)
            continue
        placements = placements_of(axes, mesh)
        if (grad := parameter.grad) is not None:
            _shard_in_place(grad, grad.detach(), mesh, placements, aliases)
            # The parameter holds the C++ object that the gradient had before.
            parameter.grad = grad
        _shard_in_place(parameter, _of_rank_0(parameter, mesh), mesh, placements, aliases)


def _on_weft(tensors: Sequence[torch.Tensor]) -> Aliases:
    """``to`` would leave behind whatever shares their memory."""
    aliases = Aliases()
    aliases.move_to_weft(tensors)
    aliases.move_to_weft(t.grad for t in tensors if t.is_leaf and t.grad is not None)
    return aliases


def _matches(pattern: str | re.Pattern[str], name: str) -> bool:
    if isinstance(pattern, str) and any(
        fnmatch.fnmatchcase(name, p) for p in (pattern, f"*.{pattern}")
    ):
        return True
    with contextlib.suppress(re.error):
        return re.fullmatch(pattern, name) is not None
    return False


def _shard_module(module: nn.Module, mesh: DeviceMesh, specs: object) -> None:
    if not isinstance(specs, Mapping):
        raise ValueError(
            f"a module takes a mapping from parameter names to specs, not {specs!r}; "
            'write one such as {"*.weight": ("model", None)}'
        )
    named = list(module.named_parameters(remove_duplicate=False))
    chosen: dict[torch.Tensor, Axes] = {}
    for pattern, spec in specs.items():
        matched = [(name, parameter) for name, parameter in named if _matches(pattern, name)]
        if not matched:
            examples = ", ".join(name for name, _ in named[:4])
            raise ValueError(f"no parameter matches {pattern!r}; use names such as {examples}")
        for name, parameter in matched:
            if parameter in chosen:
                continue
            try:
                chosen[parameter] = axes_for(spec, mesh, parameter.dim())
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    aliases = _on_weft([*module.parameters(), *module.buffers()])
    if any(t.device.type != "weft" for t in (*module.parameters(), *module.buffers())):
        module.to("weft")
    _shard_parameters(chosen, mesh, aliases)
    if isinstance(mesh, LocalMesh):
        return
    _mixing.allow()
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            if not isinstance(tensor, DTensor) and tensor.layout == torch.strided:
                tensor.copy_(_of_rank_0(tensor, mesh))


def mark_sharding(
    target: _Target,
    mesh: Mesh | DeviceMesh | None = None,
    spec: Spec | Mapping[str, Spec] | None = None,
) -> _Target:
    """Returns ``target`` sharded over ``mesh``: a tensor as a ``DTensor``, or the same module.

    A parameter is sharded in place: it stays the same object, and its aliases follow.

    ``spec`` has one entry for each dimension: ``None``, an axis of the mesh by number or name, or a
    tuple of axes. A module takes a mapping from patterns of parameter names to specs. From the
    first call on, plain tensors count as replicated, and an operator with no rule gathers.
    """
    device_mesh = device_mesh_of(mesh)
    if isinstance(target, nn.Module):
        _shard_module(target, device_mesh, spec)
        return target
    if not isinstance(target, torch.Tensor):
        raise TypeError(f"mark_sharding takes a tensor or a module, not {type(target).__name__}")
    axes = axes_for(spec, device_mesh, target.dim())
    if not isinstance(device_mesh, LocalMesh):
        _mixing.allow()
    if isinstance(target, nn.Parameter):
        _shard_parameters({target: axes}, device_mesh, _on_weft([target]))
        return target
    if isinstance(device_mesh, LocalMesh):
        return _partitioned.sharded(target, device_mesh, axes)
    return _sharded(target, device_mesh, placements_of(axes, device_mesh))
