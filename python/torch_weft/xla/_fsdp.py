"""Fully sharded training with a process for each device, on PyTorch's ``fully_shard``."""

import contextlib
import glob
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import _collectives
from ._wrappers import INNER, Policy, Wrapper

#: These tune XLA's graph, or say what the process group knows. They change no result.
_HINTS = {
    *("flatten_parameters", "execute_sharding_on_init", "sync_on_finalization"),
    *("optimization_barrier_in_forward", "optimization_barrier_in_backward"),
    *("mark_step_on_finalization", "disable_reshard_on_root", "shard_param_on_dim_0"),
    *("sharding_rank", "sharding_world_size", "pin_layout_in_collective_ops"),
    *("reduce_scatter_bucket_size_mb", "coalesce_all_gather_ops"),
    *("_shard_size_multiple", "_use_xla_patched_linear"),
}


def _split_like(parameter: object, value: object) -> object:
    """A checkpoint holds whole tensors."""
    if (
        isinstance(parameter, DTensor)
        and type(value) is torch.Tensor
        and value.shape == parameter.shape
    ):
        mesh, placements = parameter.device_mesh, parameter.placements
        return distribute_tensor(value.detach(), mesh, placements, src_data_rank=None)
    return value


def _split_weights(module: nn.Module, state: dict[str, object], prefix: str, *_: object) -> None:
    for name, parameter in module.named_parameters(prefix.rstrip("."), remove_duplicate=False):
        if name in state:
            state[name] = _split_like(parameter, state[name])


def _split_optimizer_state(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for parameter, state in optimizer.state.items():
        if isinstance(parameter, DTensor) and parameter.dim() > 0:
            state.update({name: _split_like(parameter, value) for name, value in state.items()})


register_optimizer_step_pre_hook(_split_optimizer_state)


class XlaFullyShardedDataParallel(Wrapper):
    """Moves ``module`` to weft and applies ``fully_shard``, first where ``auto_wrap_policy`` says.

    The backward pass averages the gradients. Options that only tune XLA's graph are ignored.
    """

    def __init__(
        self,
        module: nn.Module,
        reshard_after_forward: bool = True,
        *,
        compute_dtype: torch.dtype | None = None,
        buffer_dtype: torch.dtype | None = None,
        fp32_reduce_scatter: bool = False,
        sharding_groups: _collectives.Groups = None,
        auto_wrap_policy: Policy | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        param_init_fn: Callable[[nn.Module], None] | None = None,
        **hints: object,
    ) -> None:
        if unknown := hints.keys() - _HINTS:
            raise TypeError(f"weft's XlaFullyShardedDataParallel has no {sorted(unknown)}")
        super().__init__(
            module,
            auto_wrap_policy,
            auto_wrapper_callable,
            reshard_after_forward=reshard_after_forward,
            compute_dtype=compute_dtype,
            buffer_dtype=buffer_dtype,
            fp32_reduce_scatter=fp32_reduce_scatter,
            sharding_groups=sharding_groups,
            param_init_fn=param_init_fn,
        )
        if any(parameter.is_meta for parameter in module.parameters()):
            if param_init_fn is None:
                raise ValueError("a module on the device meta needs a param_init_fn")
            param_init_fn(module)
        for buffer in module.buffers() if buffer_dtype or compute_dtype else ():
            if buffer.is_floating_point():
                buffer.data = buffer.to(buffer_dtype or compute_dtype)
        self._group = _collectives.group_of(sharding_groups) or dist.group.WORLD
        fully_shard(
            module,
            mesh=DeviceMesh.from_group(self._group, "weft"),  # type: ignore[arg-type]
            reshard_after_forward=reshard_after_forward,
            mp_policy=MixedPrecisionPolicy(
                compute_dtype, torch.float32 if fp32_reduce_scatter else None
            ),
        )
        self.register_load_state_dict_pre_hook(_split_weights)

    def forward(self, *args: object, **kwargs: object) -> object:
        """Calls the module."""
        return self.module(*args, **kwargs)

    def clip_grad_norm_(
        self, max_norm: float, norm_type: float = 2.0, groups: object = None
    ) -> torch.Tensor:
        """Clips the norm of all ranks' gradients together, and returns it."""
        norm = nn.utils.clip_grad_norm_(self.parameters(), max_norm, norm_type)
        return norm.full_tensor() if isinstance(norm, DTensor) else norm

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """A region whose gradients stay on this rank, until a backward pass outside it."""
        self.set_requires_gradient_sync(False)
        try:
            yield
        finally:
            self.set_requires_gradient_sync(True)

    def get_shard_metadata(self) -> dict[str, int]:
        """Returns the ``rank`` and the ``world_size``, to save with a checkpoint."""
        return {"rank": dist.get_rank(self._group), "world_size": dist.get_world_size(self._group)}


def consolidate_sharded_model_checkpoints(
    ckpt_prefix: str, ckpt_suffix: str = "*.pth", save_path: str = "", save_model: bool = True
) -> tuple[dict[str, torch.Tensor], str | None]:
    """Returns the "model" that the ranks saved, for an unwrapped module, and where it is written.

    ``xla_model.save`` gathers, so the file of rank 0 has all that is needed.
    """
    for path in sorted(glob.glob(ckpt_prefix + ckpt_suffix)):
        saved: dict[str, Any] = torch.load(path, map_location="cpu", mmap=True)
        if saved.get("shard_metadata", {}).get("rank") == 0:
            break
    else:
        raise FileNotFoundError(f"no checkpoint of rank 0 matches {ckpt_prefix + ckpt_suffix}")
    if any(isinstance(value, DTensor) for value in saved["model"].values()):
        raise ValueError(f"{path} holds one rank's shards; save it with xla_model.save")
    state = {name.replace(f"{INNER}.", ""): t.clone() for name, t in saved["model"].items()}
    if not save_model:
        return state, None
    torch.save({"model": state}, save_path := save_path or f"{ckpt_prefix}_consolidated.pth")
    return state, save_path
