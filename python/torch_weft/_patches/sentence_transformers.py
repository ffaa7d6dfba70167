"""sentence-transformers."""

from typing import Any

from .. import _device_module
from ._table import Original, wraps


@wraps("sentence_transformers.util.environment", "get_device_name", since="6.3")
def default_to_weft(choose: Original) -> Any:
    """The default device comes from a fixed list."""
    return "weft" if _device_module.is_available() else choose()
