"""Builds the modules of ``torch_xla``, and explains the names that they lack."""

import importlib.abc
import importlib.machinery
import inspect
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from .. import _C, _device_module
from .._metrics import reset_metrics
from . import _collectives, _data, _execution, _metrics, _processes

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
    "spmd": "use torch_weft.spmd, or DTensor",
    "distributed": "use torch.distributed",
    "": 'use plain PyTorch on the device "weft"; "Coming from PyTorch/XLA" lists what is provided',
}


_modes: set[str] = set()


def _refusal(name: str) -> str:
    advice = next(text for word, text in _ADVICE.items() if word in name.lower())
    return f"weft does not provide {name}; {advice}"


class _Module(ModuleType):
    def __getattr__(self, name: str) -> object:
        if self.__name__.startswith("torch_xla.distributed.spmd") and not name.startswith("__"):
            from ._spmd import NAMES

            if name in NAMES:
                return NAMES[name]
        raise AttributeError(_refusal(f"{self.__name__}.{name}"))


class _RefusingFinder(importlib.abc.MetaPathFinder):
    """``from torch_xla import x`` hides an AttributeError, and then looks for a module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if name.startswith("torch_xla."):
            raise ImportError(_refusal(name), name=name)


def _device(index: int | None = None, devkind: str | None = None) -> torch.device:
    """Returns the weft device ``index``, or the current one, and makes it current."""
    device = torch.device("weft", _device_module.current_device() if index is None else index)
    _device_module.set_device(device)
    return device


def _devices() -> list[torch.device]:
    """Returns a list of this process's one device."""
    return [_device()]


def _device_type() -> str:
    """Returns the kind of hardware that does the work, such as "CPU" or "CUDA"."""
    return _C.library_device().type.upper()


def _xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    """Returns the weft device ``n``, or the current one, and makes it current."""
    return _device(n)


def _manual_seed(seed: int, device: object = None) -> None:
    """Restarts weft's generator from ``seed``."""
    _device_module.manual_seed(seed)


def _get_rng_state(device: object = None) -> int:
    """Returns one number, as in PyTorch/XLA: the count of draws above the seed's 64 bits."""
    seed, offset = _C.generator_state()
    return offset << 64 | seed


def _set_rng_state(seed: int, device: object = None) -> None:
    """Restores the generator from ``seed``, a number that ``get_rng_state`` gave."""
    _C.set_generator_state(seed % 2**64, max(seed, 0) >> 64)


def _global_ordinal() -> int:
    """Returns this process's rank in the job."""
    return _processes.ordinal("RANK")


def _local_ordinal() -> int:
    """Returns this process's rank on its machine."""
    return _processes.ordinal("LOCAL_RANK")


def _is_master_ordinal(local: bool = True) -> bool:
    """Returns whether this is rank 0: of its machine if ``local``, and else of the job."""
    return (_local_ordinal() if local else _global_ordinal()) == 0


def _master_print(
    *args: object, fd: object = None, local: bool = False, flush: bool = False
) -> None:
    """Prints ``args`` to ``fd``, on the master rank only."""
    if _is_master_ordinal(local):
        print(*args, file=fd, flush=flush)  # type: ignore[call-overload]


def _use_spmd(auto: bool = False) -> None:
    """Gives every rank the random state of rank 0, and stops gradients being averaged."""
    if auto:
        raise NotImplementedError("weft does not choose a sharding; use mark_sharding")
    if "spmd" not in _modes and _processes.world_size() > 1:
        _processes.share_random_state()
    _modes.add("spmd")


def _global_device_count() -> int:
    """Returns the number of devices that a mesh can have."""
    is_alone = _C.partitions_graphs() and _processes.world_size() == 1
    return _device_module.device_count() if is_alone else _processes.world_size()


def _is_spmd() -> bool:
    """Returns whether ``use_spmd`` has been called."""
    return "spmd" in _modes


def _optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: dict[str, Any] | None = None,
    groups: _collectives.Groups = None,
    pin_layout: bool = True,
) -> object:
    """Returns ``optimizer.step()``, after averaging gradients, which SPMD does not need."""
    if _processes.world_size() > 1 and "spmd" not in _modes:
        _collectives.reduce_gradients(optimizer, groups)
    loss = optimizer.step(**(optimizer_args or {}))
    if barrier:
        _execution.sync()
    return loss


def _initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    """Keeps compiled kernels in the folder ``path``, or with ``readonly`` only loads them."""
    _C.use_cache_folder(os.fsencode(os.path.abspath(path)), readonly)


def _functions_of(module: ModuleType) -> dict[str, object]:
    functions = inspect.getmembers(module, inspect.isfunction)
    return {n: f for n, f in functions if f.__module__ == module.__name__ and n[0] != "_"}


_NAMES: dict[str, dict[str, object]] = {
    "": {
        "device": _device,
        "devices": _devices,
        "device_count": _device_module.device_count,
        "sync": _execution.sync,
        "step": _execution.step,
        "compile": _execution.compile,
        "manual_seed": _manual_seed,
        "launch": _processes.launch,
    },
    "._XLAC": {
        "_set_allow_execution": _execution.set_allow_execution,
        "_get_allow_execution": _execution.get_allow_execution,
    },
    ".core": {},
    ".core.xla_model": {
        "xla_device": _xla_device,
        "mark_step": _execution.sync,
        "optimizer_step": _optimizer_step,
        "wait_device_ops": _execution.wait_device_ops,
        "unlazy": _execution.unlazy,
        "add_step_closure": _execution.add_step_closure,
        "save": _data.save,
        "get_rng_state": _get_rng_state,
        "set_rng_state": _set_rng_state,
        "is_master_ordinal": _is_master_ordinal,
        "master_print": _master_print,
        **{f"REDUCE_{name.upper()}": name for name in _collectives.REDUCTIONS},
        **_functions_of(_collectives),
    },
    ".debug": {},
    ".debug.metrics": {
        **_functions_of(_metrics),
        "short_metrics_report": _metrics.metrics_report,
        "clear_all": reset_metrics,
        "clear_counters": reset_metrics,
        "clear_metrics": reset_metrics,
    },
    ".distributed": {},
    ".distributed.spmd": {},
    ".distributed.spmd.xla_sharding": {},
    ".distributed.xla_backend": {},
    ".distributed.xla_multiprocessing": {"spawn": _processes.spawn},
    ".distributed.parallel_loader": {"MpDeviceLoader": _data.MpDeviceLoader},
    ".runtime": {
        "global_ordinal": _global_ordinal,
        "local_ordinal": _local_ordinal,
        "process_index": _global_ordinal,
        "world_size": _processes.world_size,
        "process_count": _processes.world_size,
        "global_device_count": _global_device_count,
        "global_runtime_device_count": _global_device_count,
        "addressable_device_count": _device_module.device_count,
        "device_type": _device_type,
        "initialize_cache": _initialize_cache,
        "use_spmd": _use_spmd,
        "is_spmd": _is_spmd,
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
    _processes.register_backend()
    _execution.apply_debug_level()
