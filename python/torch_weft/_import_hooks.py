"""Adapts other packages' modules to the device, without being the one to import them."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

_Hook = Callable[[ModuleType], None]


class _HookedLoader(importlib.machinery.SourceFileLoader):
    hook: _Hook

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self.hook(module)


class _HookedFinder(importlib.abc.MetaPathFinder):
    def __init__(self, matches: Callable[[str], bool], hook: _Hook) -> None:
        self._matches = matches
        self._hook = hook

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not self._matches(name):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = loader = _HookedLoader(name, spec.loader.path)
            loader.hook = self._hook
        return spec


def when_imported(matches: Callable[[str], bool], hook: _Hook) -> None:
    """Calls ``hook`` on each module whose name matches: now, or once it has been imported."""
    for name, module in list(sys.modules.items()):
        if matches(name):
            hook(module)
    sys.meta_path.insert(0, _HookedFinder(matches, hook))
