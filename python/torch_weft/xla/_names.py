"""The modules of ``torch_xla``, and what each name in them stands for."""

import tempfile
from types import ModuleType
from typing import NamedTuple

import torch

from .. import _device_module
from .._metrics import reset_metrics
from . import (
    _amp,
    _attention,
    _checkpoints,
    _collectives,
    _data,
    _execution,
    _functions,
    _layers,
    _meetings,
    _metrics,
    _nested,
    _processes,
    _profiler,
    _progress,
    _runtime,
    _stablehlo,
    _utils,
)


class Later(NamedTuple):
    """A name in a module that takes long to import, as those that need DTensor do."""

    module: str
    name: str


def _from(module: ModuleType, names: str) -> dict[str, object]:
    return {name: getattr(module, name) for name in names.split()}


def _later(module: str, names: str) -> dict[str, object]:
    return {name: Later(module, name) for name in names.split()}


_EAGER = _from(_execution, "eager_mode is_eager_mode eager_mode_context")
_FSDP = _later("._fsdp", "XlaFullyShardedDataParallel")
_CONSOLIDATE = _later("._fsdp", "consolidate_sharded_model_checkpoints")
_LINEAR = _from(_layers, "XLAPatchedLinear apply_xla_patch_to_nn_linear")
_SHARDED_TENSOR = _later("._sharded_tensor", "XLAShardedTensor") | _later("._layouts", "XLAShard")
_SPMD = {
    **_later("._meshes", "Mesh HybridMesh get_1d_mesh get_global_mesh set_global_mesh"),
    **_later("._sharding", "mark_sharding mark_sharding_with_gradients MarkShardingFunction"),
    **_later("._sharding", "clear_sharding ShardingSpec"),
    **_later("._sharding", "xla_distribute_tensor xla_distribute_module"),
    **_later("._layouts", "ShardingType"),
    **_from(_layers, "xla_patched_nn_linear_forward apply_backward_optimization_barrier"),
    "annotate_custom_sharding": Later("._sharding", "mark_sharding"),
    **_SHARDED_TENSOR,
    **_LINEAR,
}

#: A module comes after the one that holds it.
NAMES: dict[str, dict[str, object]] = {
    "": {
        **_from(_runtime, "device devices device_count real_devices manual_seed"),
        **_from(_execution, "sync step compile"),
        **_from(_stablehlo, "save_as_stablehlo save_torch_model_as_stablehlo"),
        "launch": _processes.launch,
        # PyTorch/XLA's releases have the numbers of PyTorch's.
        "__version__": f"{torch.__version__.partition('+')[0]}+weft",
    },
    "._XLAC": {
        "_set_allow_execution": _execution.set_allow_execution,
        "_get_allow_execution": _execution.get_allow_execution,
        "_xla_metrics_report": _metrics.metrics_report,
        "_xla_set_mat_mul_precision": _runtime.set_mat_mul_precision,
        "_get_xla_tensors_text": _stablehlo.get_tensors_text,
        "_get_xla_sharding_spec": Later("._sharded_tensor", "get_sharding_spec"),
    },
    ".amp": _from(_amp, "autocast GradScaler"),
    ".amp.syncfree": _from(_amp, "SGD Adam AdamW"),
    ".backends": _from(_runtime, "set_mat_mul_precision get_mat_mul_precision"),
    ".core": {},
    ".core.functions": _from(_functions, "all_reduce all_gather distributed_mm SyncBatchNorm"),
    ".core.xla_env_vars": {name: name for name in ("PJRT_DEVICE", "CPU_NUM_DEVICES")},
    ".core.xla_model": {
        **_from(_runtime, "xla_device xla_device_hw xla_device_kind get_xla_supported_devices"),
        **_from(_runtime, "is_xla_tensor get_memory_info get_rng_state set_rng_state fork_rng"),
        **_from(_runtime, "is_master_ordinal master_print"),
        **_from(_execution, "wait_device_ops unlazy add_step_closure optimization_barrier_"),
        **_from(_collectives, "all_reduce all_gather reduce_scatter all_to_all"),
        **_from(_collectives, "all_gather_bucketized reduce_scatter_bucketized"),
        **_from(_collectives, "collective_permute collective_broadcast broadcast_master_param"),
        **_from(_collectives, "reduce_gradients optimizer_step"),
        **_from(_meetings, "rendezvous mesh_reduce do_on_ordinals"),
        **{f"REDUCE_{name.upper()}": name for name in _collectives.REDUCTIONS},
        "mark_step": _execution.sync,
        "xla_real_devices": _runtime.real_devices,
        "get_ordinal": _runtime.global_ordinal,
        "get_local_ordinal": _runtime.local_ordinal,
        "xrt_world_size": _processes.world_size,
        "_fetch_gradients": _collectives.fetch_gradients,
        "save": _checkpoints.save,
        "send_cpu_data_to_device": _data.send_cpu_data_to_device,
        "ToXlaTensorArena": _nested.ToXlaTensorArena,
        "RateTracker": _progress.RateTracker,
        "get_stablehlo": _stablehlo.get_stablehlo,
    },
    ".debug": {},
    ".debug.metrics": {
        **_from(_metrics, "metrics_report short_metrics_report executed_fallback_ops"),
        **_from(_metrics, "counter_names counter_value metric_names metric_data"),
        **dict.fromkeys(("clear_all", "clear_counters", "clear_metrics"), reset_metrics),
    },
    ".debug.profiler": _from(
        _profiler, "Trace StepTrace trace_me start_trace stop_trace start_server trace_detached"
    ),
    ".distributed": {},
    ".distributed.fsdp": _FSDP | _CONSOLIDATE | _from(_layers, "checkpoint_module"),
    ".distributed.fsdp.state_dict_utils": _CONSOLIDATE,
    ".distributed.fsdp.utils": _LINEAR | _from(_layers, "checkpoint_module"),
    ".distributed.fsdp.wrap": {
        **_later("._wrappers", "always_wrap_policy lambda_auto_wrap_policy"),
        **_later("._wrappers", "size_based_auto_wrap_policy transformer_auto_wrap_policy"),
    },
    ".distributed.fsdp.xla_fully_sharded_data_parallel": _FSDP,
    ".distributed.parallel_loader": _from(_data, "MpDeviceLoader ParallelLoader"),
    ".distributed.spmd": _SPMD,
    ".distributed.spmd.debugging": _later("._sharding", "visualize_tensor_sharding"),
    ".distributed.spmd.xla_sharded_tensor": _SHARDED_TENSOR,
    ".distributed.spmd.xla_sharding": _SPMD,
    ".distributed.xla_backend": {},
    ".distributed.xla_multiprocessing": {
        **_from(_processes, "spawn MpModelWrapper"),
        "MpSerialExecutor": _meetings.MpSerialExecutor,
    },
    ".distributed.zero_redundancy_optimizer": _later("._zero", "ZeroRedundancyOptimizer"),
    ".experimental": _EAGER,
    ".experimental.assume_pure": _from(_execution, "assume_pure"),
    ".experimental.custom_kernel": _from(_attention, "flash_attention"),
    ".experimental.eager": _EAGER,
    ".experimental.fori_loop": _later("._loops", "fori_loop while_loop"),
    ".experimental.scan": _later("._loops", "scan"),
    ".experimental.scan_layers": _later("._loops", "scan_layers"),
    ".experimental.spmd_fully_sharded_data_parallel": _later(
        "._spmd_fsdp", "SpmdFullyShardedDataParallel"
    ),
    ".runtime": {
        **_from(_runtime, "global_ordinal local_ordinal host_index local_process_count"),
        **_from(_runtime, "global_device_count local_device_count device_type set_device_type"),
        **_from(_runtime, "global_runtime_device_attributes initialize_cache use_spmd is_spmd"),
        "process_index": _runtime.global_ordinal,
        "world_size": _processes.world_size,
        "process_count": _processes.world_size,
        "global_runtime_device_count": _runtime.global_device_count,
        "addressable_device_count": _runtime.device_count,
        "addressable_runtime_device_count": _runtime.device_count,
        "is_bf16_supported": _device_module.is_bf16_supported,
    },
    ".stablehlo": {
        **_from(_stablehlo, "exported_program_to_stablehlo StableHLOGraphModule"),
        **_from(_stablehlo, "save_as_stablehlo save_torch_model_as_stablehlo"),
    },
    ".test": {},
    ".test.test_utils": {
        **_from(_progress, "now print_training_update print_test_update"),
        **_from(_progress, "get_summary_writer write_to_summary close_summary_writer"),
        "mp_test": _utils.mp_test,
    },
    ".utils": {},
    ".utils.checkpoint": _from(_layers, "checkpoint"),
    ".utils.serialization": {"save": _checkpoints.save_to_path, "load": _checkpoints.load},
    ".utils.utils": {
        **_from(_data, "SampleGenerator FnDataGenerator"),
        **_from(_nested, "DataWrapper for_each_instance for_each_instance_rewrite"),
        **_from(_utils, "as_list getenv_as check_env_flag eprint timed TimedScope"),
        "TmpFolder": tempfile.TemporaryDirectory,
    },
}
