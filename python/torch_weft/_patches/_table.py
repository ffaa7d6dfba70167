"""The table of patches, and the two ways to add a row: ``wraps`` and ``edits``."""

import dataclasses
import functools
import inspect
import logging
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from .._import_hooks import when_imported

Undo = Callable[[], object]
#: What a patch is given in place of the function that it wraps.
Original = Callable[..., Any]
_Change = TypeVar("_Change", bound=Callable[..., Any])

_ABSENT = object()


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


@dataclasses.dataclass(eq=False)
class Patch:
    #: Its name is the patch's, and its docstring says why the patch is needed.
    change: Callable[..., Any]
    #: The module to change. A library that has had several names, or has them still, lists them.
    modules: tuple[str, ...]
    #: The function to wrap in that module. With none, ``change`` edits the module itself.
    attribute: str | None
    #: The first release of the library that is known to need it, and the first that does not.
    since: str
    until: str | None = None
    #: A module whose import to wait for, in place of that of the module to change.
    when: str | None = None
    #: By module: None if it was changed, or else why it could not be.
    outcomes: dict[str, str | None] = dataclasses.field(default_factory=dict, init=False)
    #: A probe sets this and calls the ``undos``, to see the library without the patch.
    is_lifted: bool = dataclasses.field(default=False, init=False)
    undos: list[Undo] = dataclasses.field(default_factory=list, init=False)

    @property
    def name(self) -> str:
        return f"{self.change.__module__.rpartition('.')[2]}.{self.change.__name__}"

    @property
    def why(self) -> str:
        return " ".join((self.change.__doc__ or "").partition("\n\n")[0].split())

    @property
    def versions(self) -> str:
        library = self.modules[0].partition(".")[0]
        return f"{library}>={self.since}" + (f",<{self.until}" if self.until else "")

    def is_meant_for(self, module: str) -> bool:
        """Whether the imported release of the module's library is one that needs the patch."""
        library = sys.modules.get(module.partition(".")[0])
        release = _release(str(getattr(library, "__version__", self.since)))
        return _release(self.since) <= release and not (
            self.until and _release(self.until) <= release
        )

    def install(self) -> None:
        for name in self.modules:
            when_imported(self.when or name, functools.partial(self.apply, name))

    def apply(self, name: str) -> None:
        # A lazy package puts another object in its own place, so the module is looked up by name.
        try:
            if self.attribute is not None:
                self._wrap(sys.modules[name], self.attribute)
            elif not self.is_lifted:
                self.undos.append(self.change(sys.modules[name]))
            self.outcomes[name] = None
        except Exception as error:
            self.outcomes[name] = reason = f"{type(error).__name__}: {error}"
            if self.is_meant_for(name):
                # Not a warning, which a filter could turn into a failed import.
                logging.getLogger("torch_weft").warning(
                    "weft's patch %s does not fit this release of %s (%s). Without it: %s",
                    *(self.name, name, reason, self.why),
                )

    def _wrap(self, module: ModuleType, attribute: str) -> None:
        *path, name = attribute.split(".")
        owner = functools.reduce(getattr, path, module)
        found = inspect.getattr_static(owner, name)
        if isinstance(found, property):
            replace(owner, name, type(found)(self._around(found.fget), found.fset, found.fdel))
        elif isinstance(found, functools.cached_property):
            found.func = self._around(found.func)
        elif isinstance(found, staticmethod | classmethod):
            replace(owner, name, type(found)(self._around(found.__func__)))
        else:
            replace(owner, name, self._around(found))

    def _around(self, original: Any) -> Callable[..., Any]:
        change = self.change
        _check_parameters(original, change)

        @functools.wraps(original)
        def patched(*args: object, **kwargs: object) -> object:
            if self.is_lifted:
                return original(*args, **kwargs)
            return change(original, *args, **kwargs)

        # Dynamo keeps its compiles, and limits their number, by code object.
        wrapper: Any = patched
        wrapper.__code__ = wrapper.__code__.replace(co_name=f"patched_{change.__name__}")
        # TorchScript would read the original's source, and look its names up in this module.
        wrapper.__prepare_scriptable__ = lambda: original
        return patched


TABLE: list[Patch] = []


def _check_parameters(original: Original, change: Callable[..., Any]) -> None:
    """A function whose parameters have changed would otherwise fail at each call."""
    try:
        theirs = inspect.signature(original).parameters.values()
    except ValueError:  # A built-in function may not say.
        return
    ours = inspect.signature(change)
    call = ours.bind(
        original,
        *(p.name for p in theirs if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
        **{p.name: p.name for p in theirs if p.kind == p.KEYWORD_ONLY},
    )
    for name, given in list(call.arguments.items())[1:]:
        if ours.parameters[name].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD and name != given:
            raise TypeError(f"expected the parameter {name!r}, but found {given!r}")


def replace(owner: object, name: str, value: object) -> Undo:
    """Sets an attribute. A module's is also set where ``from owner import name`` has copied it."""
    old = vars(owner).get(name, _ABSENT)
    holders = [owner]
    if isinstance(owner, ModuleType) and callable(old):
        # Any ordinary look at a lazy module would load it.
        holders += [
            module
            for module in list(sys.modules.values())
            if issubclass(type(module), ModuleType)
            and ModuleType.__getattribute__(module, "__dict__").get(name) is old
        ]
    for holder in holders:
        setattr(holder, name, value)
    return lambda: delattr(owner, name) if old is _ABSENT else replace(owner, name, old)


def undo_all(undos: list[Undo]) -> Undo:
    return lambda: [undo() for undo in reversed(undos)]


def wraps(
    modules: str | tuple[str, ...], attribute: str | None, *, since: str, **conditions: str
) -> Callable[[_Change], _Change]:
    """Has a function, method or property call the decorated function, with the original first.

    The parameters that it names must be the original's, unless they are positional only. To wrap
    several in the same way, stack the decorators. ``conditions`` are ``until`` and ``when``.
    """

    def add(change: _Change) -> _Change:
        names = (modules,) if isinstance(modules, str) else modules
        TABLE.append(Patch(change, names, attribute, since, **conditions))
        return change

    return add


#: For any other change. The decorated function is given the module, and returns an ``Undo``.
edits = functools.partial(wraps, attribute=None)
