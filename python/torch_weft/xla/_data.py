"""Moving batches to the device, and checkpoints off it."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.nn.utils.rnn import PackedSequence

import torch

from . import _execution


def _moved(data: Any, device: torch.device | str, seen: dict[int, torch.Tensor]) -> Any:  # noqa: ANN401
    if isinstance(data, torch.Tensor):
        if id(data) not in seen:
            seen[id(data)] = data.to(device)
        return seen[id(data)]
    if isinstance(data, PackedSequence):
        return data.to(device)
    if isinstance(data, Mapping):
        moved: Any = copy.copy(data) if hasattr(data, "__setitem__") else {}
        for key, value in data.items():
            moved[key] = _moved(value, device, seen)
        return moved
    if isinstance(data, list | tuple):
        items = [_moved(item, device, seen) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    return data


class MpDeviceLoader:
    """Yields a loader's batches on the device, and ends a step between them."""

    def __init__(
        self,
        loader: Iterable[Any],
        device: torch.device | str,
        batches_per_execution: int = 1,
        input_sharding: object = None,
        **prefetch_options: object,
    ) -> None:
        if input_sharding is not None:
            raise NotImplementedError("weft cannot shard a loader's batches")
        if batches_per_execution < 1:
            raise ValueError(
                f"expected batches_per_execution >= 1, but got {batches_per_execution}"
            )
        self._loader = loader
        self._device = device
        self._batches_per_execution = batches_per_execution

    def __iter__(self) -> Iterator[Any]:
        for number, batch in enumerate(self._loader, 1):
            yield _moved(batch, self._device, {})
            if number % self._batches_per_execution == 0:
                _execution.sync()
        _execution.sync()

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


def save(
    data: object,
    file_or_path: torch.serialization.FileLike,
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """Saves host copies, so that the file loads anywhere."""
    rank = _execution.ordinal("RANK" if global_master else "LOCAL_RANK")
    if rank == 0 or not master_only:
        torch.save(_moved(data, "cpu", {}), file_or_path)
