"""What spreads a module or a tensor over devices."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from ._table import Original, Undo, edits, replace, undo_all, wraps
from .host_tensors import accept_host_calls, device_of, moved, tensors_in

_DATA_PARALLEL = "torch.nn.parallel.data_parallel"


@wraps("torch.distributed.fsdp._fully_shard._fully_shard", "fully_shard", since="2.11")
def shard_host_modules(shard: Original, module: Any, **options: Any) -> Any:
    """With no mesh, `fully_shard` moves a module to weft, even if the job's back end is Gloo."""
    modules = module if isinstance(module, list) else [module]
    if options.get("mesh") is not None:
        return shard(module, **options)
    if dist.is_initialized() and "weft" not in dist.get_backend_config():
        device = "cuda" if "nccl" in dist.get_backend_config() else "cpu"
        options["mesh"] = dist.device_mesh.init_device_mesh(device, (dist.get_world_size(),))
    from_host = [m for m in modules if any(p.is_cpu for p in m.parameters())]
    sharded = shard(module, **options)
    for each in from_host:
        accept_host_calls(each)
    return sharded


@wraps("torch.nn.parallel._functions", "_get_stream", since="2.11")
def stream_of_any_rank(get_stream: Original, device: torch.device) -> object:
    """DistributedDataParallel looks a rank's stream up in a list as long as the count of devices.

    On the CPU that is 1, while each rank's index names the device.
    """
    if device.type == "weft" and device.index >= torch.accelerator.device_count():
        return torch.Stream(device)
    return get_stream(device)


class _IntegersOnHost(TorchDispatchMode):
    """A reducer's only integers are its own records, which it writes and reads on the host."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_record = op is torch.ops.aten.empty.memory_format and kwargs.get("dtype") == torch.int32
        if is_record and getattr(kwargs.get("device"), "type", None) == "weft":
            kwargs["device"] = torch.device("cpu")
        return op(*args, **kwargs)


@wraps("torch.distributed", "Reducer.__init__", since="2.11")
@wraps("torch.distributed", "Reducer._set_static_graph", since="2.11")
@wraps("torch.distributed", "Reducer._rebuild_buckets", since="2.11")
def keep_records_on_host(method: Original, /, *args: Any, **kwargs: Any) -> Any:
    """DistributedDataParallel waits for the device, to read back numbers that the host has made.

    They are the order of its buckets, in the second step, and which parameters were used. It sends
    them by way of the device only because NCCL takes no others.
    """
    with _IntegersOnHost():
        return method(*args, **kwargs)


@wraps("torch.nn.modules._functions", "SyncBatchNorm.forward", since="2.11")
def count_empty_batches_as_zero(forward: Original, context: Any, /, *args: Any) -> Any:
    """`SyncBatchNorm` waits for the device in each layer, to drop the ranks with an empty batch."""
    x, weight, bias, running_mean, running_var, eps, momentum, group, size = args
    if x.device.type != "weft":
        return forward(context, *args)
    channels = x.size(1)
    count = x.numel() // channels
    mean, invstd = torch.batch_norm_stats(x, eps)
    rows = mean.new_empty(size, 2 * channels + 1)
    dist.all_gather(list(rows), torch.cat([mean, invstd, mean.new_full([1], count)]), group)
    means, invstds, counts = rows.split(channels, 1)
    mean, invstd = torch.batch_norm_gather_stats_with_counts(
        x, means, invstds, running_mean, running_var, momentum, eps, counts.flatten()
    )
    # Backward sends zeros of an empty batch's type, to ranks that send the statistics' type.
    context.save_for_backward(x if count else x.to(mean.dtype), weight, mean, invstd, counts.int())
    context.process_group = group
    return torch.batch_norm_elemt(x, weight, bias, mean, invstd, eps)


@wraps(_DATA_PARALLEL, "DataParallel.__init__", since="2.11")
def leave_module_in_place(
    initialize: Original, self: Any, module: torch.nn.Module, *args: Any, **kwargs: Any
) -> None:
    """`DataParallel` moves a module from the CPU to weft, and then scatters as on CUDA."""
    if torch.cuda.is_available() and device_of(module).type != "weft":
        initialize(self, module, *args, **kwargs)
    else:
        torch.nn.Module.__init__(self)
        self.module, self.device_ids = module, []


@wraps(_DATA_PARALLEL, "DataParallel.forward", since="2.11")
def move_inputs(forward: Original, self: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    """With no devices to scatter to, `DataParallel` leaves its inputs or module on the host."""
    if device_of(self.module).type == "cpu":
        places = [t.device for t in tensors_in((inputs, kwargs)) if t.device.type == "weft"]
        if places:
            with torch.inference_mode(False):  # The module may be trained later.
                self.module.to(places[0])
    if (device := device_of(self.module)).type != "weft":
        return forward(self, *inputs, **kwargs)
    inputs, kwargs = moved((inputs, kwargs), device)
    return self.module(*inputs, **kwargs)


#: By the stage of the dispatch. Each is given PyTorch's own function, and then its arguments.
dtensor_hooks: dict[str, Callable[..., object]] = {}


def _through_hook(stage: str, stock: Original, *args: object, **kwargs: object) -> object:
    hook = dtensor_hooks.get(stage)
    return hook(stock, *args, **kwargs) if hook else stock(*args, **kwargs)


def _hooked(stage: str, method: Original) -> Callable[..., object]:
    @functools.wraps(method)
    def hooked(dispatcher: object, *args: object, **kwargs: object) -> object:
        return _through_hook(stage, functools.partial(method, dispatcher), *args, **kwargs)

    return hooked


@edits("torch.distributed.tensor._api", since="2.11")
def make_room_for_hooks(api: ModuleType) -> Undo:
    """`mark_sharding` has no way to gather for an operator with no rule, or to mend a rule.

    DTensor's C++ looks these methods up once, which may be long before they are wanted.
    """
    dispatcher = api.DTensor._op_dispatcher
    kind = type(dispatcher)
    stages = {"_dispatch_fast_path_python_tail": "finish"} | {
        name: "propagate"
        for name in vars(kind)
        if name.startswith("_propagate_op_sharding") and name.endswith("slow_path")
    }
    methods = {name: _hooked(stage, vars(kind)[name]) for name, stage in stages.items()}
    handlers, stock = dispatcher._custom_op_handlers, dict(dispatcher._custom_op_handlers)
    handlers.update({op: functools.partial(_through_hook, "handle", stock[op]) for op in stock})
    undos = [replace(kind, name, method) for name, method in methods.items()]
    return undo_all([*undos, lambda: handlers.update(stock)])
