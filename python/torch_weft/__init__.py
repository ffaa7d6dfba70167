"""Weft, a PyTorch device that records, fuses and compiles. Import it, then use ``.to("weft")``."""

from ._compatibility import check_torch_release as _check_torch_release

_check_torch_release()

from ._metrics import Metrics, metrics, reset_metrics  # noqa: E402
from ._registration import register as _register  # noqa: E402
from ._sync import sync  # noqa: E402

_register()

__all__ = ["Metrics", "metrics", "reset_metrics", "sync"]
