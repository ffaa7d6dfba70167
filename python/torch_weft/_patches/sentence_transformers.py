"""sentence-transformers."""

from typing import Any

from .. import _device_module
from ._table import Original, wraps
from .host_tensors import admit_host_tensors


@wraps("sentence_transformers.util.environment", "get_device_name", since="6.3")
def default_to_weft(choose: Original) -> Any:
    """The default device comes from a fixed list."""
    if not _device_module.is_available():
        return choose()
    admit_host_tensors()
    return "weft"
