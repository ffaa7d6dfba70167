"""Making batches, and moving them to the device."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from . import _execution
from ._nested import with_tensors

_Device = torch.device | str
_Shard = Callable[[torch.Tensor], torch.Tensor]
_Sharding = _Shard | Mapping[object, _Shard | None] | None


def _sent(batch: object, device: _Device, sharding: _Sharding) -> object:
    if not isinstance(sharding, Mapping):
        return with_tensors(batch, lambda t: sharding(t.to(device)) if sharding else t.to(device))
    if not isinstance(batch, Mapping):
        raise ValueError(f"input_sharding is a dict, but a batch is a {type(batch).__name__}")
    if missing := [key for key in batch if key not in sharding]:
        raise KeyError(f"input_sharding has no entry for {missing}")
    return {key: _sent(value, device, sharding[key]) for key, value in batch.items()}


def send_cpu_data_to_device(
    datas: object, device: _Device, input_sharding: _Sharding = None
) -> object:
    """Returns ``datas`` with its tensors on ``device``. One tensor alone comes back in a list."""
    return _sent([datas] if isinstance(datas, torch.Tensor) else datas, device, input_sharding)


class _PerDeviceLoader(Iterator[Any]):
    def __init__(self, batches: Iterator[Any], count: Callable[[], int]) -> None:
        self._batches, self._count = batches, count

    def __next__(self) -> object:
        return next(self._batches)

    def __len__(self) -> int:
        return self._count()

    next = __next__


class ParallelLoader:
    """Deals the batches of ``cpu_loader`` to ``devices`` in turn, and drops an incomplete round.

    It ends a step after each ``batches_per_execution``. ``input_sharding`` is a ``ShardingSpec``,
    or a dict with one for each key of a batch. The options for prefetching are ignored.
    """

    def __init__(
        self,
        cpu_loader: Iterable[Any],
        devices: Sequence[_Device],
        batchdim: int = 0,
        batches_per_execution: int = 1,
        loader_prefetch_size: int = 16,
        device_prefetch_size: int = 8,
        host_to_device_transfer_threads: int = 1,
        input_sharding: _Sharding = None,
    ) -> None:
        if not (input_sharding is None or isinstance(input_sharding, Mapping | Callable)):
            raise TypeError("input_sharding must be a ShardingSpec, or a dict of them")
        if batches_per_execution < 1:
            raise ValueError(
                f"expected batches_per_execution >= 1, but got {batches_per_execution}"
            )
        self._loader = cpu_loader
        self._source = itertools.chain.from_iterable([cpu_loader])
        self._dealt = {torch.device(device): collections.deque[object]() for device in devices}
        self._sharding = input_sharding
        self._batches_per_execution = batches_per_execution

    def _deal(self) -> bool:
        batches = list(itertools.islice(self._source, len(self._dealt)))
        if len(batches) < len(self._dealt):
            return False
        for queue, batch in zip(self._dealt.values(), batches, strict=True):
            queue.append(batch)
        return True

    def _batches_for(self, device: torch.device) -> Iterator[Any]:
        queue, number = self._dealt[device], 0
        while queue or self._deal():
            yield _sent(queue.popleft(), device, self._sharding)
            if (number := number + 1) % self._batches_per_execution == 0:
                _execution.sync()
        _execution.sync()

    def per_device_loader(self, device: _Device) -> Iterator[Any]:
        """Returns an iterator over the batches of ``device``, on it."""
        if torch.device(device) not in self._dealt:
            raise ValueError(f"{device} is not among the loader's devices, {list(self._dealt)}")
        return _PerDeviceLoader(self._batches_for(torch.device(device)), self.per_device_samples)

    def per_device_samples(self) -> int:
        """Returns how many batches each device gets."""
        return len(self._loader) // len(self._dealt)  # type: ignore[arg-type]

    def close(self) -> None:
        """Drops the batches that are left."""
        self._source = itertools.chain()
        for queue in self._dealt.values():
            queue.clear()


class MpDeviceLoader:
    """Yields the batches of ``loader`` on ``device``, with the options of ``ParallelLoader``."""

    def __init__(self, loader: Iterable[Any], device: _Device, **options: Any) -> None:
        self._loader, self._device, self._options = loader, device, options
        ParallelLoader(loader, [device], **options)  # Checks the options now.

    def __iter__(self) -> Iterator[Any]:
        dealer = ParallelLoader(self._loader, [self._device], **self._options)
        return dealer.per_device_loader(self._device)

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


class SampleGenerator:
    """A loader that yields the same ``data``, ``sample_count`` times."""

    def __init__(self, data: object, sample_count: int) -> None:
        self._data, self._count = data, sample_count

    def __iter__(self) -> Iterator[object]:
        return itertools.repeat(self._data, self._count)

    def __len__(self) -> int:
        return self._count


class FnDataGenerator:
    """A loader of ``count`` pairs of ``x = gen_tensor(batch_size, *dims)`` and ``func(x)``."""

    def __init__(
        self,
        func: Callable[[torch.Tensor], object],
        batch_size: int,
        gen_tensor: Callable[..., torch.Tensor],
        dims: Sequence[int] | None = None,
        count: int = 1,
    ) -> None:
        self._make = lambda: (x := gen_tensor(batch_size, *(dims or [1])), func(x))
        self._count = count

    def __iter__(self) -> Iterator[object]:
        return (self._make() for _ in range(self._count))

    def __len__(self) -> int:
        return self._count
