"""Weft, a PyTorch device that records, fuses and compiles. Import it, then use ``.to("weft")``."""

import importlib as _importlib

from ._compatibility import check_torch_release as _check_torch_release

_check_torch_release()

from ._benchmark import Timing, benchmark  # noqa: E402
from ._C import UnexpectedSync  # noqa: E402
from ._callbacks import when_ready  # noqa: E402
from ._explain import Explanation, explain  # noqa: E402
from ._export import Exported, export  # noqa: E402
from ._metrics import Metrics, metrics, reset_metrics  # noqa: E402
from ._registration import register as _register  # noqa: E402
from ._sync import forbid_sync, lazy_sizes, sync  # noqa: E402

_register()


def __getattr__(name: str) -> object:
    # Importing DTensor takes a second.
    if name == "spmd":
        return _importlib.import_module(".spmd", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Explanation",
    "Exported",
    "Metrics",
    "Timing",
    "UnexpectedSync",
    "benchmark",
    "explain",
    "export",
    "forbid_sync",
    "lazy_sizes",
    "metrics",
    "reset_metrics",
    "sync",
    "when_ready",
]
