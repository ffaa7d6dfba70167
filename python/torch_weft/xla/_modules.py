"""Builds the modules of ``torch_xla``, and explains the names that they lack."""

import importlib
import importlib.abc
import multiprocessing
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from . import _device_name, _execution, _processes, _runtime, _utils
from ._names import NAMES, Later

#: By a word in the missing name. The first that matches is given.
_ADVICE = {
    "bytecode": "use get_stablehlo or torch_weft.export, which give text",
    "stablehlo": "use torch_weft.export",
    "hlo": "use torch_weft.explain(tensor), or xla_model.get_stablehlo",
    "lowering": "use torch_weft.export",
    "debug_info": "use torch_weft.explain(tensor)",
    "attention": "use torch.nn.functional.scaled_dot_product_attention",
    "pallas": "write the kernel with PyTorch's operators, which weft fuses",
    "kernel": "write the kernel with PyTorch's operators, which weft fuses",
    "xla_builder": "write the operator with PyTorch's own, which weft fuses",
    "op_registry": "use torch.library.custom_op",
    "quantiz": "use torchao",
    "profil": "use start_trace and stop_trace, or `weft run --trace FILE`",
    "comparator": "use `weft run --check`",
    "metric": "use torch_weft.metrics()",
    "checkpoint": "use torch.distributed.checkpoint",
    "dlpack": "use torch.from_dlpack(tensor, copy=True)",
    "dynamo": 'use torch.compile(backend="weft")',
    "plugin": "set WEFT_PJRT_PLUGIN to the plugin's path",
    "data_parallel": "use torch_xla.launch, with DistributedDataParallel",
    "manual_sharding": "use mark_sharding, or a process for each device with DTensor's local_map",
    "spmd": "use mark_sharding, or DTensor",
    "distributed": "use torch.distributed",
    "": 'use plain PyTorch on the device "xla"; "Coming from PyTorch/XLA" lists what is provided',
}


def _refusal(name: str) -> str:
    advice = next(text for word, text in _ADVICE.items() if word in name.lower())
    return f"weft does not provide {name}; {advice}"


class _Provided(ModuleType):
    def __getattr__(self, name: str) -> object:
        later = NAMES[self.__name__.removeprefix("torch_xla")].get(name)
        if not isinstance(later, Later):
            raise AttributeError(_refusal(f"{self.__name__}.{name}"))
        value = getattr(importlib.import_module(later.module, __package__), later.name)
        setattr(self, name, value)
        return value


class _Missing(ModuleType):
    """What importing any other module or name gives. Using it raises."""

    def __getattr__(self, name: str) -> object:
        # Tools look through all modules for private names of their own.
        if name.startswith("_"):
            raise AttributeError(_refusal(f"{self.__name__}.{name}"))
        return _Missing(f"{self.__name__}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(_refusal(self.__name__))

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": staticmethod(self)}),)

    __iter__ = __getitem__ = __int__ = __float__ = __call__


class _MissingFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """``from torch_xla import x`` looks for a module too, if there is no such attribute."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith("torch_xla.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Missing(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    if "torch_xla" in sys.modules:
        raise ImportError("torch_xla has been imported already; import torch_weft.xla before it")
    _device_name.install()
    for suffix, names in NAMES.items():
        module = sys.modules[f"torch_xla{suffix}"] = _Provided(f"torch_xla{suffix}")
        module.__spec__ = ModuleSpec(module.__name__, None, is_package=True)
        ready = {name: value for name, value in names.items() if not isinstance(value, Later)}
        vars(module).update(ready, __path__=[], __all__=[n for n in names if n[0] != "_"])
        parent, _, own_name = module.__name__.rpartition(".")
        if parent:
            setattr(sys.modules[parent], own_name, module)
    vars(sys.modules["torch_xla"])["xm"] = sys.modules["torch_xla.core.xla_model"]
    sys.meta_path.insert(0, _MissingFinder())
    # Hugging Face's libraries would take these modules for the whole of PyTorch/XLA.
    os.environ.setdefault("USE_TORCH_XLA", "0")
    _processes.register_backend()
    _execution.apply_debug_level()
    # A loader's worker inherits its rank's environment, but must not join the job.
    is_worker = getattr(multiprocessing.current_process(), "_inheriting", False)
    if _utils.check_env_flag("XLA_USE_SPMD") and not is_worker:
        _runtime.use_spmd()
