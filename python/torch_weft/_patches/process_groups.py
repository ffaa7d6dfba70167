"""The process groups of ``torch.distributed``."""

import datetime
import inspect
from typing import Any

import torch.distributed as dist

from ._table import Original, wraps

_MODULE = "torch.distributed.distributed_c10d"


@wraps(_MODULE, "_new_process_group_helper", since="2.11")
def default_to_weft(make_group: Original, *args: Any, **kwargs: Any) -> Any:
    """The default back end serves no host tensors, and looks for one of Gloo's type."""
    call = inspect.signature(make_group).bind(*args, **kwargs)
    if call.arguments["backend"] == dist.Backend.UNDEFINED and dist.is_gloo_available():
        call.arguments["backend"] = dist.Backend("weft")
    return make_group(*call.args, **call.kwargs)


@wraps(_MODULE, "monitored_barrier", since="2.11")
def monitor_barrier(
    barrier: Original, group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
) -> Any:
    """`monitored_barrier` refuses the default back end, which was Gloo before the import."""
    c10d = dist.distributed_c10d
    if c10d._rank_not_in_group(group) or dist.get_backend(group) != "weft":
        return barrier(group, timeout, wait_all_ranks)
    if isinstance(timeout, float):
        timeout = datetime.timedelta(seconds=timeout)
    members: Any = dist.group.WORLD if group is None else group
    return members.monitored_barrier(
        dist.default_pg_timeout if timeout is None else timeout, wait_all_ranks=wait_all_ranks
    )
