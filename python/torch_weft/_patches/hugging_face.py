"""Hugging Face's kernels, PEFT, sentence-transformers and safetensors, with one patch each."""

from types import ModuleType
from typing import Any

import torch

from .. import _device_module
from ._table import Original, Undo, edits, replace, wraps
from .host_tensors import admit_host_tensors

_KERNELIZE = ("kernels._internals.layer.kernelize", "kernels.layer.kernelize")


@wraps(_KERNELIZE, "_validate_device_type", since="0.19")
def admit_to_kernelize(validate: Original, device_type: str) -> None:
    """`kernelize` refuses any device outside a fixed list.

    Transformers asks it for replacement layers on each change between `train()` and `eval()`. It
    has none for weft, so all that is needed is to get past the refusal.
    """
    if device_type != "weft":
        validate(device_type)


@wraps("peft.utils.other", "infer_device", since="0.22")
def start_adapters_on_host(infer: Original) -> Any:
    """PEFT puts adapters' weights and samplers on the accelerator, even for a model on the CPU.

    From the host they reach the model wherever it is.
    """
    device = infer()
    return "cpu" if device == "weft" else device


@wraps("sentence_transformers.util.environment", "get_device_name", since="6.3")
def embed_on_weft(choose: Original) -> Any:
    """The default device comes from a fixed list."""
    if not _device_module.is_available():
        return choose()
    admit_host_tensors()
    return "weft"


class _OnDevice:
    """An open file, or a slice of one, whose tensors go from the host to the device."""

    def __init__(self, on_host: Any, device: torch.device) -> None:
        self._on_host = on_host
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_on_host"), name)


class _Slice(_OnDevice):
    def __getitem__(self, index: object) -> Any:
        return self._on_host[index].to(self._device)


class _File(_OnDevice):
    def __enter__(self) -> "_File":
        self._on_host.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._on_host.__exit__(*error)

    def get_tensor(self, name: str) -> Any:
        return self._on_host.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._on_host.offset_keys()}

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self._on_host.get_slice(name), self._device)


def _means_weft(device: object) -> bool:
    """To safetensors a number means a GPU, and to PyTorch the accelerator."""
    if isinstance(device, int):
        return not torch.cuda.is_available()
    return str(device).partition(":")[0] == "weft"


@edits("safetensors", since="0.8")
def open_tensors_onto_weft(safetensors: ModuleType) -> Undo:
    """`safe_open`, and so `load_file` and `load_model`, refuse any device outside a fixed list."""
    stock = safetensors.safe_open

    # The class is native, and cannot be changed or derived from.
    class Kind(type):
        def __instancecheck__(cls, file: object) -> bool:
            return isinstance(file, (stock, _File))

        def __getattr__(cls, name: str) -> Any:
            return getattr(stock, name)

    class safe_open(metaclass=Kind):
        __doc__ = stock.__doc__

        def __new__(cls, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
            if framework in ("pt", "torch", "pytorch") and _means_weft(device):
                return _File(stock(filename, framework, "cpu", **options), torch.device(device))
            return stock(filename, framework, device, **options)

    return replace(safetensors, "safe_open", safe_open)
