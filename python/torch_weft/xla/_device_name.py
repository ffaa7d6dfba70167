"""The string "xla", and the other names by which PyTorch knows PyTorch/XLA."""

import os
import site
import sys
import sysconfig

import torch

from .. import _C
from .._import_hooks import when_imported


class _EitherType(str):
    """A device's type, for a program that tests it against "xla"."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in ("weft", "xla")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


def _library_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()}
    folders |= {os.path.dirname(file) for file in (torch.__file__, _C.__file__)}
    return tuple(os.path.join(folder, "") for folder in folders)


def _restore(storage: torch.UntypedStorage, location: str) -> object:
    if location.partition(":")[0] != "xla":
        return None
    return torch.serialization.default_restore_location(storage, str(torch.device(location)))


def _take_over_openxla() -> None:
    backends = sys.modules["torch._dynamo.backends.registry"]._COMPILER_FNS
    backends["openxla"] = backends["weft"]


def install() -> None:
    _C.add_xla_name(_EitherType("weft"), _library_folders())
    torch.Tensor.is_xla = property(lambda tensor: tensor.device.type == "weft")  # type: ignore[attr-defined]
    torch.serialization.register_package(29, lambda _: None, _restore)  # type: ignore[arg-type]
    when_imported("torch._dynamo.backends.torchxla", _take_over_openxla)
