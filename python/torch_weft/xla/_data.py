"""Moving batches to the device, and checkpoints off it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from . import _execution, _processes

_Move = Callable[[torch.Tensor], torch.Tensor]


def _mapped(data: Any, move: _Move, seen: dict[int, torch.Tensor]) -> Any:  # noqa: ANN401
    if isinstance(data, torch.Tensor):
        if id(data) not in seen:
            seen[id(data)] = move(data)
        return seen[id(data)]
    if isinstance(data, PackedSequence):
        movable = {name: value for name, value in data._asdict().items() if name != "batch_sizes"}
        return data._replace(**_mapped(movable, move, seen))
    if isinstance(data, Mapping):
        copied: Any = copy.copy(data) if hasattr(data, "__setitem__") else {}
        for key, value in data.items():
            copied[key] = _mapped(value, move, seen)
        return copied
    if isinstance(data, list | tuple):
        items = [_mapped(item, move, seen) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data


def moved(data: object, device: torch.device | str) -> object:
    """A sharded tensor is gathered on its way to the host."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        gathers = device == "cpu" and hasattr(tensor, "full_tensor")
        return (tensor.full_tensor() if gathers else tensor).to(device)  # type: ignore[attr-defined]

    return _mapped(data, move, {})


class MpDeviceLoader:
    """Yields the batches of ``loader`` on ``device``, sharded by ``input_sharding`` if given.

    It ends a step after each ``batches_per_execution``. The options for prefetching are ignored.
    """

    def __init__(
        self,
        loader: Iterable[Any],
        device: torch.device | str,
        batches_per_execution: int = 1,
        input_sharding: _Move | None = None,
        **prefetch_options: object,
    ) -> None:
        if input_sharding is not None and not callable(input_sharding):
            raise TypeError("input_sharding must be one torch_xla.distributed.spmd.ShardingSpec")
        if batches_per_execution < 1:
            raise ValueError(
                f"expected batches_per_execution >= 1, but got {batches_per_execution}"
            )
        self._loader = loader
        self._device = device
        self._shard = input_sharding
        self._batches_per_execution = batches_per_execution

    def __iter__(self) -> Iterator[Any]:
        for number, batch in enumerate(self._loader, 1):
            on_device = moved(batch, self._device)
            yield on_device if self._shard is None else _mapped(on_device, self._shard, {})
            if number % self._batches_per_execution == 0:
                _execution.sync()
        _execution.sync()

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


def save(
    data: object,
    file_or_path: torch.types.FileLike,
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """Saves host copies of ``data``. With ``master_only``, only the master rank writes."""
    rank = _processes.ordinal("RANK" if global_master else "LOCAL_RANK")
    on_host = moved(data, "cpu")
    if rank == 0 or not master_only:
        torch.save(on_host, file_or_path)
