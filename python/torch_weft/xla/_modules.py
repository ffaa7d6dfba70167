"""Builds the modules of ``torch_xla``, and explains the names that they lack."""

import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import torch

from .. import _C, _device_module
from .._metrics import reset_metrics
from . import _data, _execution, _metrics

#: By a word in the missing name. The first that matches is given.
_ADVICE = {
    "amp": 'use torch.autocast("weft") and torch.amp.GradScaler("weft")',
    "profil": "use torch.profiler, or `weft run --trace FILE`",
    "metric": "use torch_weft.metrics()",
    "hlo": "use torch_weft.explain(tensor)",
    "tensors_text": "use torch_weft.explain(tensor)",
    "memory": "use torch.weft.memory_allocated()",
    "checkpoint": "use torch.utils.checkpoint, or torch.save",
    "serialization": "use torch.save",
    "eager": "run the script with `weft run --blocking`",
    "dynamo": 'use torch.compile(backend="weft")',
    "loader": "use torch_xla.distributed.parallel_loader.MpDeviceLoader",
    "spmd": "use one device: weft does not shard",
    "distributed": "use one process: weft has no collectives",
    "": 'use plain PyTorch on the device "weft"; "Coming from PyTorch/XLA" lists what is provided',
}


def _refusal(name: str) -> str:
    advice = next(text for word, text in _ADVICE.items() if word in name.lower())
    return f"weft does not provide {name}; {advice}"


class _Module(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_refusal(f"{self.__name__}.{name}"))


class _RefusingFinder(importlib.abc.MetaPathFinder):
    """``from torch_xla import x`` hides an AttributeError, and then looks for a module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name.startswith("torch_xla."):
            raise ImportError(_refusal(name), name=name)


def _device(index: int | None = None, devkind: str | None = None) -> torch.device:
    device = torch.device("weft", index or 0)
    _device_module.set_device(device)
    return device


def _xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    return _device(n)


def _manual_seed(seed: int, device: object = None) -> None:
    _device_module.manual_seed(seed)


def _get_rng_state(device: object = None) -> int:
    """One number, as in PyTorch/XLA: the count of draws above the seed's 64 bits."""
    seed, offset = _C.generator_state()
    return offset << 64 | seed


def _set_rng_state(seed: int, device: object = None) -> None:
    _C.set_generator_state(seed % 2**64, max(seed, 0) >> 64)


def _global_ordinal() -> int:
    return _execution.ordinal("RANK")


def _local_ordinal() -> int:
    return _execution.ordinal("LOCAL_RANK")


def _is_master_ordinal(local: bool = True) -> bool:
    return (_local_ordinal() if local else _global_ordinal()) == 0


def _master_print(
    *args: object, fd: object = None, local: bool = False, flush: bool = False
) -> None:
    if _is_master_ordinal(local):
        print(*args, file=fd, flush=flush)  # type: ignore[call-overload]


def _initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    _C.use_cache_folder(os.fsencode(os.path.abspath(path)), readonly)


_NAMES: dict[str, dict[str, object]] = {
    "": {
        "device": _device,
        "devices": lambda: [_device()],
        "device_count": _device_module.device_count,
        "sync": _execution.sync,
        "step": _execution.step,
        "compile": _execution.compile,
        "manual_seed": _manual_seed,
        "launch": _execution.launch,
    },
    "._XLAC": {
        "_set_allow_execution": _execution.set_allow_execution,
        "_get_allow_execution": _execution.get_allow_execution,
    },
    ".core": {},
    ".core.xla_model": {
        "xla_device": _xla_device,
        "mark_step": _execution.sync,
        "optimizer_step": _execution.optimizer_step,
        "wait_device_ops": _execution.wait_device_ops,
        "unlazy": _execution.unlazy,
        "add_step_closure": _execution.add_step_closure,
        "save": _data.save,
        "get_rng_state": _get_rng_state,
        "set_rng_state": _set_rng_state,
        "is_master_ordinal": _is_master_ordinal,
        "master_print": _master_print,
    },
    ".debug": {},
    ".debug.metrics": {
        "counter_names": _metrics.counter_names,
        "counter_value": _metrics.counter_value,
        "metric_names": _metrics.metric_names,
        "metric_data": _metrics.metric_data,
        "metrics_report": _metrics.metrics_report,
        "short_metrics_report": _metrics.short_metrics_report,
        "executed_fallback_ops": _metrics.executed_fallback_ops,
        "clear_all": reset_metrics,
        "clear_counters": reset_metrics,
        "clear_metrics": reset_metrics,
    },
    ".distributed": {},
    ".distributed.parallel_loader": {"MpDeviceLoader": _data.MpDeviceLoader},
    ".runtime": {
        "global_ordinal": _global_ordinal,
        "local_ordinal": _local_ordinal,
        "process_index": _global_ordinal,
        "world_size": _execution.world_size,
        "process_count": _execution.world_size,
        "global_device_count": _execution.world_size,
        "global_runtime_device_count": _execution.world_size,
        "addressable_device_count": _device_module.device_count,
        "device_type": lambda: "CPU",
        "initialize_cache": _initialize_cache,
    },
}


def install() -> None:
    if "torch_xla" in sys.modules:
        raise ImportError("torch_xla has been imported already; import torch_weft.xla before it")
    for suffix, names in _NAMES.items():
        module = sys.modules[f"torch_xla{suffix}"] = _Module(f"torch_xla{suffix}")
        module.__spec__ = importlib.machinery.ModuleSpec(module.__name__, None, is_package=True)
        vars(module).update(names, __path__=[])
        parent, _, own_name = module.__name__.rpartition(".")
        if parent:
            setattr(sys.modules[parent], own_name, module)
    sys.meta_path.insert(0, _RefusingFinder())
    # Hugging Face's libraries would take these modules for the whole of PyTorch/XLA.
    os.environ.setdefault("USE_TORCH_XLA", "0")
    os.environ.setdefault("ACCELERATE_TORCH_DEVICE", "weft")
    _execution.apply_debug_level()
