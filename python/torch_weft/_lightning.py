"""The accelerator "weft" of Lightning and Fabric."""

from collections.abc import Sequence

import torch

from . import _C, _device_module

_Devices = int | str | Sequence[int]


class WeftAccelerator:
    """Each of Lightning's packages has a base class of its own. This serves them all."""

    @staticmethod
    def name() -> str:
        return "weft"

    @staticmethod
    def is_available() -> bool:
        return _device_module.is_available()

    @staticmethod
    def auto_device_count() -> int:
        return _device_module.device_count()

    @staticmethod
    def parse_devices(devices: _Devices) -> list[int]:
        """An index for each process. On the CPU, any number of them share the one device."""
        count = _device_module.device_count()
        if isinstance(devices, str):
            numbers = [int(word) for word in devices.split(",") if word.strip()]
            devices = numbers if "," in devices or not numbers else numbers[0]
        if isinstance(devices, int):
            processes = count if devices == -1 else devices
            devices = range(processes) if _C.has_several_devices() else [0] * processes
        if not devices or any(index not in range(count) for index in devices):
            raise ValueError(
                f"expected `devices` to be a positive count or indices below {count}, "
                f"but it gives the indices {list(devices)}"
            )
        return list(devices)

    @classmethod
    def get_parallel_devices(cls, devices: _Devices) -> list[torch.device]:
        return [torch.device("weft", index) for index in cls.parse_devices(devices)]

    def setup_device(self, device: torch.device) -> None:
        _device_module.set_device(device)

    def setup(self, trainer: object) -> None:
        """The device needs nothing of the trainer."""

    def teardown(self) -> None:
        _device_module.empty_cache()

    def get_device_stats(self, device: torch.device) -> dict[str, int]:
        return dict(torch.accelerator.memory_stats(device))
