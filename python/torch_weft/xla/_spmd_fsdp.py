"""Fully sharded training by annotation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .. import spmd
from . import _meshes
from ._sharded_tensor import mark_of, restore_marks
from ._sharding import mark_sharding, mark_sharding_with_gradients
from ._wrappers import Policy, Wrapper


def _along(dim: int, axes: object, tensor: torch.Tensor) -> list[Any]:
    return [axes if each == dim else None for each in range(tensor.dim())]


def _after_loading(module: nn.Module, _: object) -> None:
    restore_marks(module.parameters())


class SpmdFullyShardedDataParallel(Wrapper):
    """Moves ``module`` to weft, and shards it along the axis "fsdp" of ``mesh``.

    Each parameter that has no mark yet is split along its longest dimension, and the output along
    its first, unless ``shard_output(output, mesh)`` is given to do that.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        mesh: spmd.Mesh | None = None,
        shard_output: Callable[[Any, spmd.Mesh], object] | None = None,
        auto_wrap_policy: Policy | None = None,
        auto_wrapper_callable: Callable[..., nn.Module] | None = None,
        extra_data_axis: str | None = None,
    ) -> None:
        if (mesh := mesh or _meshes.get_global_mesh()) is None:
            raise ValueError("give a mesh, or call set_global_mesh first")
        self._batch_axes = (extra_data_axis, "fsdp") if extra_data_axis else ("fsdp",)
        if not set(self._batch_axes) <= set(mesh.axis_names or ()):
            raise ValueError(f"the mesh needs the axes {self._batch_axes}, but is {mesh}")
        options = {"mesh": mesh, "shard_output": shard_output, "extra_data_axis": extra_data_axis}
        super().__init__(module.to("weft"), auto_wrap_policy, auto_wrapper_callable, **options)
        self._mesh, self._shard_output = mesh, shard_output
        for parameter in module.parameters():
            if not (isinstance(parameter, DTensor) or mark_of(parameter)):
                longest = max(range(parameter.dim()), key=parameter.size, default=0)
                mark_sharding(parameter, mesh, _along(longest, "fsdp", parameter))
        self.register_load_state_dict_post_hook(_after_loading)

    def _by_batch(self, output: torch.Tensor) -> torch.Tensor:
        return mark_sharding_with_gradients(output, self._mesh, _along(0, self._batch_axes, output))

    def forward(self, *args: object, **kwargs: object) -> object:
        """Calls the module, and shards the output, or the first of a tuple."""
        output = self.module(*args, **kwargs)
        if self._shard_output is not None:
            self._shard_output(output, self._mesh)
            return output
        if isinstance(output, torch.Tensor):
            return self._by_batch(output)
        if type(output) is tuple and isinstance(output[0], torch.Tensor):
            return self._by_batch(output[0]), *output[1:]
        raise RuntimeError(f"give a shard_output that can shard a {type(output).__name__}")
