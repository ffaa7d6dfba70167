"""Devices, ranks and settings."""

import contextlib
import os
from collections.abc import Iterable, Iterator

import torch

from .. import _C, _device_module
from . import _processes
from ._utils import constant_when_traced

_Device = torch.device | str | None
#: PyTorch's name for each of XLA's.
_PRECISIONS = {"default": "medium", "high": "high", "highest": "highest"}

_uses_spmd = False


@constant_when_traced
def device(index: int | None = None) -> torch.device:
    """Returns the weft device ``index``, or the current one, and makes it current."""
    chosen = torch.device("weft", _device_module.current_device() if index is None else index)
    _device_module.set_device(chosen)
    return chosen


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    """Returns the weft device ``n``, or the current one, and makes it current."""
    return device(n)


def devices() -> list[torch.device]:
    """Returns this process's devices: a rank has one."""
    if _processes.world_size() > 1:
        return [device()]
    return [torch.device("weft", index) for index in range(_device_module.device_count())]


def device_count() -> int:
    """Returns the number of this process's devices."""
    return len(devices())


def get_xla_supported_devices(max_devices: int | None = None) -> list[str]:
    """Returns the names of this process's devices, or of the first ``max_devices``."""
    return [f"xla:{each.index}" for each in devices()[: max_devices or None]]


def device_type() -> str:
    """Returns the kind of hardware that does the work, such as "CPU" or "CUDA"."""
    asked = os.environ.get("PJRT_DEVICE") if _C.partitions_graphs() else None
    return (asked or _C.library_device().type).upper()


def set_device_type(pjrt_device: str) -> None:
    """Checks that ``pjrt_device`` is the kind in use, which was chosen on import."""
    if pjrt_device.upper() != device_type():
        raise RuntimeError(
            f"weft runs on {device_type()} already; start the program with "
            f"PJRT_DEVICE={pjrt_device}"
        )


def xla_device_hw(device: _Device) -> str:
    """Returns the kind of hardware behind ``device``."""
    kind = torch.device(device or "weft").type
    return device_type() if kind == "weft" else kind.upper()


def xla_device_kind(device: _Device = None) -> str:
    """Returns the model of ``device``."""
    return _device_module.get_device_name(device)


def real_devices(names: Iterable[torch.device | str] | None = None) -> list[str]:
    """Returns a name such as "CPU:0" for each of this process's devices, or of ``names``."""
    return [f"{device_type()}:{torch.device(each).index or 0}" for each in names or devices()]


def global_runtime_device_attributes() -> list[dict[str, object]]:
    """Returns the ``name`` of each device that a mesh can have."""
    return [{"name": f"{device_type()}:{index}"} for index in range(global_device_count())]


def is_xla_tensor(tensor: torch.Tensor) -> bool:
    """Returns whether ``tensor`` is on weft."""
    return tensor.device.type == "weft"


def get_memory_info(device: _Device = None) -> dict[str, int]:
    """Returns the ``bytes_used``, ``peak_bytes_used`` and ``bytes_limit`` of ``device``."""
    return {
        "bytes_used": _device_module.memory_allocated(device),
        "peak_bytes_used": _device_module.max_memory_allocated(device),
        "bytes_limit": _device_module.mem_get_info(device)[1],
    }


def manual_seed(seed: int, device: _Device = None) -> None:
    """Restarts weft's generator from ``seed``."""
    _device_module.manual_seed(seed)


def get_rng_state(device: _Device = None) -> int:
    """Returns one number, as in PyTorch/XLA: the count of draws above the seed's 64 bits."""
    seed, offset = _C.generator_state()
    return offset << 64 | seed


def set_rng_state(seed: int, device: _Device = None) -> None:
    """Restores the generator from ``seed``, a number that ``get_rng_state`` gave."""
    _C.set_generator_state(seed % 2**64, max(seed, 0) >> 64)


@contextlib.contextmanager
def fork_rng(device: _Device = None, enabled: bool = True) -> Iterator[None]:
    """A region after which weft's generator is as it was before, if ``enabled``."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


def global_ordinal() -> int:
    """Returns this process's rank in the job."""
    return _processes.ordinal("RANK")


def local_ordinal() -> int:
    """Returns this process's rank on its machine."""
    return _processes.ordinal("LOCAL_RANK")


def local_process_count() -> int:
    """Returns the number of ranks on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or _processes.world_size())


def local_device_count() -> int:
    """Returns the number of devices that the ranks on this machine have."""
    return local_process_count() * device_count()


def host_index() -> int:
    """Returns this machine's number in the job."""
    return int(os.environ.get("GROUP_RANK") or global_ordinal() // local_process_count())


def is_master_ordinal(local: bool = True) -> bool:
    """Returns whether this is rank 0: of its machine if ``local``, and else of the job."""
    return (local_ordinal() if local else global_ordinal()) == 0


def master_print(
    *args: object, fd: object = None, local: bool = False, flush: bool = False
) -> None:
    """Prints ``args`` to ``fd``, on the master rank only."""
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)  # type: ignore[call-overload]


def use_spmd(auto: bool = False) -> None:
    """Gives every rank the random state of rank 0, and stops gradients being averaged."""
    global _uses_spmd
    if auto:
        raise NotImplementedError("weft does not choose a sharding; use mark_sharding")
    if not _uses_spmd and _processes.world_size() > 1:
        _processes.share_random_state()
    _uses_spmd = True
    # For the processes that this one starts, and for programs that read it.
    os.environ["XLA_USE_SPMD"] = "1"


def is_spmd() -> bool:
    """Returns whether ``use_spmd`` has been called, or ``XLA_USE_SPMD`` was 1 at the start."""
    return _uses_spmd


def global_device_count() -> int:
    """Returns the number of devices that a mesh can have."""
    is_alone = _C.partitions_graphs() and _processes.world_size() == 1
    return _device_module.device_count() if is_alone else _processes.world_size()


def initialize_cache(path: str | os.PathLike[str], readonly: bool = False) -> None:
    """Keeps compiled kernels in the folder ``path``, or with ``readonly`` only loads them."""
    _C.use_cache_folder(os.fsencode(os.path.abspath(path)), readonly)


def set_mat_mul_precision(precision: str) -> None:
    """Sets PyTorch's ``precision`` for float32 products. Its "medium" is called "default" here."""
    if precision not in _PRECISIONS:
        raise ValueError(f"expected a precision among {list(_PRECISIONS)}, but got {precision!r}")
    torch.set_float32_matmul_precision(_PRECISIONS[precision])


def get_mat_mul_precision() -> str:
    """Returns the precision of float32 products, which starts as "highest"."""
    now = torch.get_float32_matmul_precision()
    return next(name for name, ours in _PRECISIONS.items() if ours == now)
