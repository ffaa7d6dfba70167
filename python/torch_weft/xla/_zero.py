"""An optimizer whose state is divided among the ranks."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.distributed import optim

from . import _collectives

#: These tune XLA's collectives, and change no result.
_HINTS = ("pin_layout", "lazy_init", "bucket_cap_mb_all_gather", "bucket_cap_mb_reduce_scatter")


class ZeroRedundancyOptimizer(optim.ZeroRedundancyOptimizer):
    """PyTorch's, which also averages the gradients, and with ``grad_clipping`` clips their norm."""

    # PyTorch's stub lacks these.
    _all_params: list[torch.Tensor]
    _sync_param_groups: Callable[[Any, Any], None]

    def __init__(
        self,
        params: Iterable[torch.Tensor],
        optimizer_class: type[torch.optim.Optimizer],
        optimizer_dtype: torch.dtype | None = None,
        grad_clipping: bool = True,
        max_norm: float | None = None,
        *,
        sharding_groups: _collectives.Groups = None,
        **defaults: Any,
    ) -> None:
        defaults = {name: value for name, value in defaults.items() if name not in _HINTS}
        super().__init__(
            params, optimizer_class, _collectives.group_of(sharding_groups), **defaults
        )
        if any(p.dtype != (optimizer_dtype or p.dtype) for p in self._all_params):
            raise NotImplementedError(
                "weft keeps no copy of the parameters in optimizer_dtype; give the model that "
                "type, and use autocast"
            )
        self._groups = sharding_groups
        self._max_norm = (1.0 if max_norm is None else max_norm) if grad_clipping else None

    def step(self, closure: Callable[[], float] | None = None, **kwargs: Any) -> float | None:  # type: ignore[override]
        """Updates this rank's parameters, and gets the others'."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        _collectives.reduce_gradients(self, self._groups)
        if self._max_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._all_params, self._max_norm)
        super().step(**kwargs)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Returns this rank's part of the state."""
        self._sync_param_groups(self.param_groups, self.optim.param_groups)
        return self.optim.state_dict()  # type: ignore[no-any-return]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what ``state_dict`` gave on this rank."""
        self.optim.load_state_dict(state_dict)
        self._sync_param_groups(self.optim.param_groups, self.param_groups)
