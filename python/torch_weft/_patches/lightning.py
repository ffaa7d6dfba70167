"""Lightning and Fabric, under each of their packages' names."""

import inspect
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from .. import _C, _device_module
from ._table import Original, Undo, edits, wraps
from .host_tensors import admit_host_tensors, saving_for_host

_Devices = int | str | Sequence[int]


class WeftAccelerator:
    """Each of Lightning's packages has a base class of its own. This serves them all."""

    is_available = staticmethod(_device_module.is_available)
    auto_device_count = staticmethod(_device_module.device_count)
    setup_device = staticmethod(_device_module.set_device)
    teardown = staticmethod(_device_module.empty_cache)

    @staticmethod
    def name() -> str:
        return "weft"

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

    def setup(self, trainer: object) -> None:
        """The device needs nothing of the trainer."""

    def get_device_stats(self, device: torch.device) -> dict[str, int]:
        return dict(torch.accelerator.memory_stats(device))


def _of_trainer(module: str) -> tuple[str, ...]:
    return f"lightning.pytorch.{module}", f"pytorch_lightning.{module}"


def _of_fabric(module: str) -> tuple[str, ...]:
    return f"lightning.fabric.{module}", f"lightning_fabric.{module}"


_TRAINER = _of_trainer("trainer.connectors.accelerator_connector")
_FABRIC = _of_fabric("connector")


@edits(_of_trainer("accelerators") + _of_fabric("accelerators"), since="2.6")
def register(accelerators: ModuleType) -> Undo:
    """No accelerator is named "weft". This adds it to the library's own registry."""
    registry = vars(accelerators).get("AcceleratorRegistry") or accelerators.ACCELERATOR_REGISTRY
    accelerators.Accelerator.register(WeftAccelerator)
    registry.register("weft", WeftAccelerator, description="Weft", override=True)
    return lambda: registry.remove("weft")


def _auto_means_weft(given: dict[str, Any]) -> bool:
    """Not if the other arguments were chosen for some device, or for several processes on a CPU."""
    # Fabric's launcher passes arguments in the environment.
    accelerator, strategy, devices, nodes = (
        os.environ.get(f"LT_{name.upper()}", given[name])
        for name in ("accelerator", "strategy", "devices", "num_nodes")
    )
    plugins = given["plugins"] if isinstance(given["plugins"], list | tuple) else [given["plugins"]]
    if accelerator != "auto" or any(hasattr(plugin, "device") for plugin in plugins):
        return False
    if _C.has_several_devices():
        return strategy in ("auto", "ddp") and _device_module.is_available()
    return strategy == "auto" and str(devices) in ("auto", "1") and str(nodes) == "1"


@wraps(_TRAINER, "_AcceleratorConnector.__init__", since="2.6")
@wraps(_FABRIC, "_Connector.__init__", since="2.6")
def choose_weft(initialize: Original, *args: Any, **kwargs: Any) -> None:
    """`accelerator="auto"` chooses from a fixed list."""
    call = inspect.signature(initialize).bind(*args, **kwargs)
    call.apply_defaults()
    if _auto_means_weft(call.arguments):
        call.arguments["accelerator"] = "weft"
        admit_host_tensors()
    initialize(*call.args, **call.kwargs)


@wraps(_TRAINER, "_AcceleratorConnector._choose_strategy", since="2.6")
@wraps(_FABRIC, "_Connector._choose_strategy", since="2.6")
def keep_device(choose: Original, self: Any) -> Any:
    """With one device, a registered accelerator's model is put on the CPU."""
    strategy = choose(self)
    if isinstance(self.accelerator, WeftAccelerator) and not isinstance(strategy, str):
        return type(strategy)(device=self._parallel_devices[0])
    return strategy


def _precision(choose: Original, connector: Any, given: object, name: str) -> Any:
    is_mixed = given is None and name in ("16-mixed", "bf16-mixed")
    if is_mixed and isinstance(connector.accelerator, WeftAccelerator):
        return sys.modules[type(connector).__module__].MixedPrecision(name, "weft")
    return choose(connector)


@wraps(_TRAINER, "_AcceleratorConnector._check_and_init_precision", since="2.6")
def trainer_autocast(choose: Original, self: Any) -> Any:
    """Mixed precision is turned on for CUDA, and so does nothing."""
    return _precision(choose, self, self._precision_plugin_flag, self._precision_flag)


@wraps(_FABRIC, "_Connector._check_and_init_precision", since="2.6")
def fabric_autocast(choose: Original, self: Any) -> Any:
    """Mixed precision is turned on for CUDA, and so does nothing."""
    return _precision(choose, self, self._precision_instance, self._precision_input)


@wraps(_of_trainer("strategies.ddp"), "DDPStrategy.determine_ddp_device_ids", since="2.6")
@wraps(_of_fabric("strategies.ddp"), "DDPStrategy._determine_ddp_device_ids", since="2.6")
def omit_device_ids(find: Original, self: Any) -> Any:
    """Given a device's index, DDP is set up on a stream of CUDA."""
    return None if self.root_device.type == "weft" else find(self)


@wraps(_of_fabric("utilities.seed"), "_collect_rng_states", since="2.6")
def save_generator(collect: Original, *args: Any, **kwargs: Any) -> Any:
    """`isolate_rng`, as around the check before training, saves only the CPU's and CUDA's state."""
    return {**collect(*args, **kwargs), "torch.weft": _device_module.get_rng_state()}


@wraps(_of_fabric("utilities.seed"), "_set_rng_states", since="2.6")
def load_generator(restore: Original, rng_state_dict: dict[str, Any]) -> None:
    """`isolate_rng` restores only the CPU's and CUDA's state."""
    restore(rng_state_dict)
    if "torch.weft" in rng_state_dict:
        _device_module.set_rng_state(rng_state_dict["torch.weft"])


@wraps(_of_fabric("utilities.cloud_io"), "_atomic_save", since="2.6")
def save_for_host(save: Original, *args: Any, **kwargs: Any) -> None:
    """A checkpoint would load only where weft is imported, and always onto weft."""
    with saving_for_host():
        save(*args, **kwargs)
