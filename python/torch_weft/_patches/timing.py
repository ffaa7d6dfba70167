"""``torch.utils.benchmark.Timer`` and the profiler, which expect work to run at its call."""

import ast
import timeit
from collections.abc import Callable
from typing import Any

import torch

from .. import _C
from ._table import Original, wraps

_FLUSH = "_weft_flush"


def _keeping_results(statement: str) -> str:
    """Holds each bare expression's value until a flush at the end, which keeps runs apart."""
    body = ast.parse(statement).body
    for number, line in enumerate(body):
        if isinstance(line, ast.Expr):
            kept = ast.Assign([ast.Name(f"_weft_kept{number}", ast.Store())], line.value)
            body[number] = ast.copy_location(kept, line)
    return "\n".join([*map(ast.unparse, body), f"{_FLUSH}()"])


def _recorded() -> tuple[int, int]:
    return _C.totals()["ops_recorded"], _C.replays()


class _Timer(timeit.Timer):
    """A statement that never uses the device is timed as it stands."""

    def __init__(
        self, stmt: str, setup: str, timer: Callable[[], float], globals: dict[str, Any]
    ) -> None:
        super().__init__(stmt, setup, timer, globals)
        self._rewrite = lambda: timeit.Timer(_keeping_results(stmt), setup, timer, globals)
        self._globals = globals
        self._on_device: timeit.Timer | None = None

    def timeit(self, number: int = 1_000_000) -> float:
        if self._on_device is None:
            before = _recorded()
            seconds = super().timeit(number)
            if _recorded() == before:
                return seconds
            self._globals[_FLUSH] = _C.flush
            self._on_device = self._rewrite()
        return self._on_device.timeit(number)


@wraps("torch.utils.benchmark.utils.timer", "Timer.__init__", since="2.11")
def keep_results(initialize: Original, self: Any, *args: object, **kwargs: object) -> None:
    """`Timer` drops each result, and what nothing holds is never computed, so it times no work."""
    from torch.utils.benchmark import Language

    language = args[10] if len(args) > 10 else kwargs.get("language", "python")
    if language in (Language.PYTHON, "py", "python") and self._timer_cls is timeit.Timer:
        self._timer_cls = _Timer
    initialize(self, *args, **kwargs)


@wraps("torch.utils.benchmark.utils.timer", "CPPTimer.__init__", since="2.11")
def admit_cpp(initialize: Original, self: Any, *args: object, **kwargs: object) -> None:
    """With any accelerator present, `Timer` refuses statements in C++."""
    from torch.utils.benchmark import timer

    if kwargs.get("timer") is timer and not torch.cuda.is_available():
        kwargs["timer"] = timeit.default_timer
    initialize(self, *args, **kwargs)


@wraps("torch.autograd.profiler", "profile._start_trace", since="2.11")
def lend_to_executor(start: Original, self: Any) -> None:
    """The profiler watches only the thread that starts it, and so misses every kernel."""
    start(self)
    _C.start_profiling()


@wraps("torch.autograd.profiler", "profile.__exit__", since="2.11")
def take_from_executor(stop: Original, self: Any, *error: object) -> bool:
    """The profiler stops before the work of its block has run."""
    try:
        if self.enabled:
            _C.stop_profiling()
    finally:
        stop(self, *error)
    return False
