"""Small helpers, most of them for ``torch_xla.utils.utils``."""

import contextlib
import functools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Print = Callable[..., object] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])


def constant_when_traced(function: _Function) -> _Function:
    """As ``torch.compiler.assume_constant_result``, which takes a second to import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def as_list(t: object) -> object:
    """Returns ``t`` if it is a list or a tuple, and otherwise a list of it."""
    return t if isinstance(t, list | tuple) else [t]


def getenv_as(name: str, type: Callable[[Any], object], defval: object = None) -> object:
    """Returns the environment variable ``name`` as a ``type``, or ``defval`` if it is not set."""
    if (text := os.environ.get(name)) is None:
        return defval
    return type(int(text) if type is bool else text)


def check_env_flag(name: str, default: str = "") -> bool:
    """Returns whether the environment variable ``name``, or else ``default``, says yes."""
    return os.environ.get(name, default).lower() in ("1", "on", "true", "y", "yes")


def eprint(*args: object, **kwargs: Any) -> None:
    """Prints to standard error."""
    print(*args, file=sys.stderr, **kwargs)


@contextlib.contextmanager
def TimedScope(msg: str = "", printfn: _Print = eprint) -> Iterator[None]:
    """A region whose time on the host is given to ``printfn``, after ``msg``."""
    start = time.perf_counter()
    yield
    if printfn is not None:
        printfn(f"{msg}{(time.perf_counter() - start) * 1e3:.3f}ms")


def timed(fn: Callable[[], object], msg: str = "", printfn: _Print = eprint) -> object:
    """Returns ``fn()``, which it calls in a ``TimedScope``."""
    with TimedScope(msg, printfn):
        return fn()


def mp_test(func: Callable[..., object]) -> Callable[..., None]:
    """Has the test ``func`` run in a forked process, and raise if that fails."""

    @functools.wraps(func)
    def forked(*args: object, **kwargs: object) -> None:
        process = multiprocessing.get_context("fork").Process(target=func, args=args, kwargs=kwargs)
        process.start()
        process.join()
        if process.exitcode != 0:
            raise AssertionError(f"{func.__name__} ended with status {process.exitcode}")

    return forked
