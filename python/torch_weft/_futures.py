"""The future of a collective on the device."""

from collections.abc import Callable
from typing import Any

import torch

from . import _C


class _Future(torch.futures.Future[Any]):
    """Its value is there at once, so callbacks record their work in program order, without
    blocking. What says that the collective is over asks the collective itself."""

    def __init__(self, recorded: "torch._C.Future[Any]", work: "_C.CollectiveWork") -> None:
        super().__init__()
        self._recorded, self._work = recorded, work
        try:
            self.set_result(recorded.value())
        except RuntimeError as error:
            self.set_exception(error)

    def done(self) -> bool:
        return self._work.is_completed()

    def wait(self) -> Any:  # noqa: ANN401
        self._work._wait_for_end()
        return super().value()

    def value(self) -> Any:  # noqa: ANN401
        self._work.wait()
        return super().value()

    def then(self, callback: Callable[[Any], Any]) -> "_Future":
        return _Future(self._recorded.then(callback), self._work)

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._recorded.add_done_callback(callback)


def future_of(work: "_C.CollectiveWork") -> torch.futures.Future[Any]:
    return _Future(torch.distributed.Work.get_future(work), work)
