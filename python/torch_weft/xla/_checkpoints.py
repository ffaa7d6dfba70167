"""Saving from the device, and loading."""

from typing import Any

import torch

from . import _runtime
from ._nested import on_host


def save(
    data: object,
    file_or_path: torch.types.FileLike,
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """Saves host copies of ``data``. With ``master_only``, only the master rank writes."""
    copies = on_host(data)
    if not master_only or _runtime.is_master_ordinal(local=not global_master):
        torch.save(copies, file_or_path)


def save_to_path(
    data: object, path: str, master_only: bool = True, global_master: bool = False
) -> None:
    """Saves ``data`` as ``xla_model.save`` does, in the one file ``path``."""
    save(data, path, master_only, global_master)


def load(path: str) -> Any:
    """Returns what was saved at ``path``, on the host. It unpickles: load no untrusted file."""
    return torch.load(path, weights_only=False)
