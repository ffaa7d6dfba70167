"""Lets Hugging Face's `kernels` package meet the device.

Transformers asks that package for replacement layers on each change between `train()` and
`eval()`, and it refuses any device outside a fixed list. It has none for weft, so all that is
needed is to get past the refusal.
"""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

_CHECK = "_validate_device_type"


def _holds_the_check(name: str) -> bool:
    return name.startswith("kernels.") and name.endswith(".kernelize")


def _admit_weft(module: ModuleType) -> None:
    if check := getattr(module, _CHECK, None):
        setattr(module, _CHECK, lambda device: None if device == "weft" else check(device))


class _AdmittingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _admit_weft(module)


class _AdmittingFinder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not _holds_the_check(name):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _AdmittingLoader(name, spec.loader.path)
        return spec


def admit_weft() -> None:
    """Works before or after the package is imported, and never imports it."""
    for name, module in list(sys.modules.items()):
        if _holds_the_check(name):
            _admit_weft(module)
    sys.meta_path.insert(0, _AdmittingFinder())
