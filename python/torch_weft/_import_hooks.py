"""Adapts other packages' modules to the device, without being the one to import them."""

import importlib.abc
import logging
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Hook = Callable[[ModuleType], None]

_hooks: list[tuple[Callable[[str], bool], _Hook]] = []


def _run(hook: _Hook, name: str) -> None:
    # A lazy package puts another object in its own place, so the module is looked up by name.
    try:
        hook(sys.modules[name])
    except Exception:
        # Not a warning, which a filter could turn into a failed import.
        logging.getLogger("torch_weft").warning("weft could not adapt %s", name, exc_info=True)


class _HookedLoader(importlib.abc.Loader):
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def create_module(self, spec: ModuleSpec) -> Any:  # noqa: ANN401
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for hook in [hook for matches, hook in _hooks if matches(name) and name in sys.modules]:
            _run(hook, name)


class _HookedFinder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        #: Another package's finder may ask all the others too. Python locks each name's import.
        self._sought: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._sought or not any(matches(name) for matches, _ in _hooks):
            return None
        self._sought.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._sought.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _HookedLoader(spec)
        return spec


def when_imported(matches: Callable[[str], bool], hook: _Hook) -> None:
    """Calls ``hook`` on each module whose name matches: now, or once it has been imported.

    If the hook raises, that is logged, and the import goes on.
    """
    if not _hooks:
        sys.meta_path.insert(0, _HookedFinder())
    present = [name for name in filter(matches, list(sys.modules)) if sys.modules[name] is not None]
    _hooks.append((matches, hook))
    for name in present:
        _run(hook, name)
