"""``device_map="auto"``, in Transformers and Accelerate."""

from typing import Any

from .. import _C
from ._host_calls import accept_host_calls, device_of
from ._table import Original, wraps
from .host_tensors import admit_host_tensors

_AUTOMATIC = ("auto", "balanced", "balanced_low_0", "sequential")


@wraps("accelerate.utils.modeling", "get_max_memory", since="1.16")
def count_memory_once(measure: Original, max_memory: Any = None) -> Any:
    """Weft's memory on the CPU is the host's. Counted twice, it ends before the disk is used."""
    budgets = measure(max_memory)
    if max_memory is None and _C.shares_host_memory() and 0 in budgets and "cpu" in budgets:
        budgets[0] = min(budgets[0], budgets.pop("cpu"))
    return budgets


@wraps("transformers.modeling_utils", "PreTrainedModel.from_pretrained", since="5.27")
def keep_model_callable(load: Original, *args: Any, **kwargs: Any) -> Any:
    """Without an accelerator, "auto" means the CPU, so a program may pass host tensors."""
    loaded = load(*args, **kwargs)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    if kwargs.get("device_map") in _AUTOMATIC and device_of(model).type == "weft":
        admit_host_tensors()
        accept_host_calls(model)
    return loaded


@wraps("accelerate.big_modeling", "dispatch_model", since="1.16")
def keep_dispatched_callable(
    dispatch: Original, model: Any, device_map: Any, *args: Any, **kwargs: Any
) -> Any:
    """A model that is dispatched to one device, and not to several, refuses host tensors."""
    is_asked = any(str(place).startswith("weft") for place in device_map.values())
    model = dispatch(model, device_map, *args, **kwargs)
    if device_of(model).type == "weft" and not is_asked:
        admit_host_tensors()
        accept_host_calls(model)
    return model
