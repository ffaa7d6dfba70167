"""``fully_shard``."""

from typing import Any

import torch.distributed as dist

from ._host_calls import accept_host_calls
from ._table import Original, wraps


@wraps("torch.distributed.fsdp._fully_shard._fully_shard", "fully_shard", since="2.11")
def serve_host_programs(shard: Original, module: Any, **options: Any) -> Any:
    """With no mesh, a module goes from the CPU to weft, even if the job's back end is Gloo."""
    modules = module if isinstance(module, list) else [module]
    if options.get("mesh") is not None:
        return shard(module, **options)
    if dist.is_initialized() and "weft" not in dist.get_backend_config():
        device = "cuda" if "nccl" in dist.get_backend_config() else "cpu"
        options["mesh"] = dist.device_mesh.init_device_mesh(device, (dist.get_world_size(),))
    from_host = [m for m in modules if any(p.is_cpu for p in m.parameters())]
    sharded = shard(module, **options)
    for moved in from_host:
        accept_host_calls(moved)
    return sharded
