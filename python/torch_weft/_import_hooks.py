"""Adapts other packages' modules to the device, without being the one to import them."""

import importlib.abc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_hooks: list[tuple[str, Callable[[], None]]] = []


class _HookedLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for hook in [hook for awaited, hook in _hooks if awaited == name and name in sys.modules]:
            hook()


class _HookedFinder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        #: Another package's finder may ask all the others too. Python locks each name's import.
        self._sought: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._sought or not any(awaited == name for awaited, _ in _hooks):
            return None
        self._sought.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._sought.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _HookedLoader(spec)  # type: ignore[assignment]
        return spec


def when_imported(name: str, hook: Callable[[], None]) -> None:
    """Calls ``hook``, which must not raise: now, or once the module has been imported."""
    if not _hooks:
        sys.meta_path.insert(0, _HookedFinder())
    _hooks.append((name, hook))
    if sys.modules.get(name) is not None:
        hook()
