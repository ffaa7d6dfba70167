"""Mixed precision, and optimizers that skip a step without waiting."""

from collections.abc import Callable
from typing import Any

import torch
from torch import optim


class autocast(torch.autocast):
    """``torch.autocast`` for ``device``, in bfloat16 unless there is a ``dtype``."""

    def __init__(
        self,
        device: torch.device | str = "weft",
        enabled: bool = True,
        dtype: torch.dtype | None = None,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__(torch.device(device).type, dtype or torch.bfloat16, enabled, cache_enabled)


class _SyncFree(optim.Optimizer):
    """Takes the step, and has the device choose between the old values and the new."""

    def _plain_step(self) -> None:
        step: Any = super().step.__func__  # type: ignore[attr-defined]
        # PyTorch wraps each class's step, to call the hooks. They are called for this one.
        (step.__wrapped__ if getattr(step, "hooked", False) else step)(self)

    def _starts_from_zeros(self, group: dict[str, Any]) -> bool:
        return not group.get("dampening") or not group.get("momentum")

    def step(  # type: ignore[override]
        self, closure: Callable[[], float] | None = None, found_inf: torch.Tensor | None = None
    ) -> float | None:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        stepped = [(g, p) for g in self.param_groups for p in g["params"] if p.grad is not None]
        can_undo = all(self.state.get(p) or self._starts_from_zeros(g) for g, p in stepped)
        if found_inf is None or not can_undo:
            if found_inf is None or not found_inf.item():
                self._plain_step()
            return loss
        with torch.no_grad():
            # A copy costs nothing on weft.
            before = [
                (p, p.clone(), {name: old.clone() for name, old in self.state[p].items()})
                for _, p in stepped
            ]
            self._plain_step()
            skips = found_inf.reshape(()) != 0
            for parameter, value, state in before:
                parameter.copy_(torch.where(skips, value, parameter))
                for name, new in self.state[parameter].items():
                    new.copy_(torch.where(skips, state.get(name, 0), new))
        return loss


class SGD(_SyncFree, optim.SGD):
    """PyTorch's, whose ``step`` changes nothing if the tensor ``found_inf`` is not zero."""


class Adam(_SyncFree, optim.Adam):
    """PyTorch's, whose ``step`` changes nothing if the tensor ``found_inf`` is not zero."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["capturable"] = True
        super().__init__(*args, **options)


class AdamW(_SyncFree, optim.AdamW):
    """PyTorch's, whose ``step`` changes nothing if the tensor ``found_inf`` is not zero."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["capturable"] = True
        super().__init__(*args, **options)


def _unscale(
    gradients: list[torch.Tensor], found_inf: torch.Tensor, inv_scale: torch.Tensor
) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        wide = gradient.to(torch.promote_types(gradient.dtype, inv_scale.dtype))
        gradient.copy_(wide * inv_scale.reshape(()))


def _update_scale(
    scale: torch.Tensor,
    tracker: torch.Tensor,
    found_inf: torch.Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> torch.Tensor:
    fails, is_due, grown = found_inf.reshape(()) != 0, tracker + 1 == interval, scale * growth
    tracker.copy_(torch.where(fails | is_due, 0, tracker + 1))
    kept = torch.where(is_due & grown.isfinite(), grown, scale)
    return scale.copy_(torch.where(fails, scale * backoff, kept))


# PyTorch's own kernels for a scaler's two operators would run at once, and so wait.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
_kernels.impl("_amp_foreach_non_finite_check_and_unscale_", _unscale)
_kernels.impl("_amp_update_scale_", _update_scale)


class GradScaler(torch.amp.GradScaler):
    """PyTorch's, for weft. With an optimizer of ``syncfree``, it does not wait for the device.

    A step with infinite gradients is skipped, with ``use_zero_grad`` too.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        use_zero_grad: bool = False,
    ) -> None:
        super().__init__(
            "weft", init_scale, growth_factor, backoff_factor, growth_interval, enabled
        )

    def _maybe_opt_step(
        self,
        optimizer: optim.Optimizer,
        optimizer_state: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> float | None:
        if not isinstance(optimizer, _SyncFree):
            return super()._maybe_opt_step(optimizer, optimizer_state, *args, **kwargs)
        kwargs["found_inf"] = sum(optimizer_state["found_inf_per_device"].values())
        return optimizer.step(*args, **kwargs)
