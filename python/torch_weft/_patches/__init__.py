"""Every change that weft makes to another library, in one file for each subject.

Each file adds its rows to ``TABLE``, which ``weft patches`` prints. A file here imports no library
but PyTorch at its top. CONTRIBUTING.md says how to add one.
"""

import importlib
import pkgutil

from ._table import TABLE, Patch

__all__ = ["TABLE", "Patch", "install"]


def install() -> None:
    for subject in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{subject.name}")
    for row in TABLE:
        row.install()
