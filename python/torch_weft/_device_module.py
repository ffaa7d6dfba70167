"""``torch.weft``: what PyTorch expects of a device's module.

A ``device`` argument is a ``torch.device``, its name or its index. ``None`` is the current one.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import secrets
import struct
from collections.abc import Iterator
from typing import Any

import torch

from . import _C
from ._sync import sync

_Device = torch.device | str | int | None
_STATE = struct.Struct("=QQ")
#: Activation checkpointing saves the random state only of a device that says this.
_initialized = True
_rank_index = 0


def _index_of(device: _Device) -> int:
    if device is None or isinstance(device, int):
        return current_device() if device is None or device < 0 else device
    parsed = torch.device(device)
    if parsed.type != "weft":
        raise ValueError(f"expected the device weft:0, but got {parsed}")
    return _index_of(parsed.index)


def _checked_index(device: _Device) -> int:
    index = _index_of(device)
    if index >= max(device_count(), 1) and index != _rank_index:
        raise ValueError(f"expected the device weft:{current_device()}, but got weft:{index}")
    return index if _C.has_several_devices() else 0


def _is_one_of_several_ranks() -> bool:
    return (
        "LOCAL_RANK" in os.environ
        or "RANK" in os.environ
        or multiprocessing.parent_process() is not None
        or (torch.distributed.is_available() and torch.distributed.is_initialized())
    )


def is_available() -> bool:
    """Returns whether the chosen target can run here. ``weft info`` says why not."""
    return _C.target_obstacle() is None


def is_initialized() -> bool:
    """Returns true, since the device needs no setting up."""
    return True


def device_count() -> int:
    """Returns the number of devices: one on the CPU, and otherwise one for each GPU."""
    return _C.device_count()


def current_device() -> int:
    """Returns the index that a plain "weft" means in this thread."""
    return _C.device_index()


def set_device(device: _Device) -> None:
    """Chooses the GPU that a plain "weft" means: for this thread, and before any tensor for all.

    On the CPU, in a rank of a job, the given index becomes a name for the one device too.
    """
    global _rank_index
    if _C.has_several_devices():
        _C.select_device(_index_of(device))
    elif _index_of(device) > 0 and _is_one_of_several_ranks():
        _rank_index = _index_of(device)
        _C.add_device_name(_rank_index)
    _checked_index(device)


@contextlib.contextmanager
def device(device: _Device) -> Iterator[None]:
    """A region in which a plain "weft" means ``device``."""
    index = _checked_index(device)
    with torch.accelerator.device_index(index if _C.has_several_devices() else None):
        yield


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """A device's ``name``, and its ``total_memory`` in bytes.

    On the CPU, ``multi_processor_count`` is the number of threads. ``major`` and ``minor`` are a
    GPU's compute capability, and 0 on the CPU.
    """

    name: str
    total_memory: int
    multi_processor_count: int
    major: int
    minor: int


def get_device_properties(device: _Device = None) -> DeviceProperties:
    """Returns the name, memory and processor count of ``device``."""
    name, processors, architecture = _C.device_facts(_checked_index(device))
    return DeviceProperties(name, mem_get_info(device)[1], processors, *divmod(architecture, 10))


def get_device_name(device: _Device = None) -> str:
    """Returns the model of the processor or the GPU."""
    return _C.device_facts(_checked_index(device))[0]


def synchronize(device: _Device = None) -> None:
    """Returns when all work is done, on every device."""
    _checked_index(device)
    sync(wait=True)


def Event(enable_timing: bool = False) -> torch.Event:
    """Returns an event. With ``enable_timing``, recording it waits for the work before it."""
    return torch.Event("weft", enable_timing=enable_timing)


def Stream(device: _Device = None, priority: int = 0) -> torch.Stream:
    """Returns the one stream, which is the program's order. ``priority`` is ignored."""
    return current_stream(device)


def current_stream(device: _Device = None) -> torch.Stream:
    """Returns the one stream of ``device``."""
    return torch.Stream(torch.device("weft", _checked_index(device)))


default_stream = current_stream


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[None]:
    """A region that changes nothing, since every ``stream`` is the program's order."""
    return contextlib.nullcontext()


def set_stream(stream: torch.Stream) -> None:
    """Only checks that ``stream`` is weft's, since there is no other to choose."""
    _checked_index(stream.device)


def manual_seed(seed: int) -> None:
    """Restarts the generator that all of weft's devices share, from ``seed``."""
    _C.set_generator_state(int(seed) % 2**64, 0)


manual_seed_all = manual_seed


def seed() -> None:
    """Restarts the generator from a random seed."""
    manual_seed(secrets.randbits(64))


def initial_seed() -> int:
    """Returns the generator's seed."""
    return _C.generator_state()[0]


def get_rng_state(device: _Device = "weft") -> torch.Tensor:
    """Returns 16 bytes: the seed, then the number of draws so far."""
    _checked_index(device)
    return torch.tensor(list(_STATE.pack(*_C.generator_state())), dtype=torch.uint8, device="cpu")


def set_rng_state(new_state: torch.Tensor, device: _Device = "weft") -> None:
    """Restores the generator to ``new_state``, which came from ``get_rng_state``."""
    _checked_index(device)
    generator = torch.Generator("weft").set_state(new_state)
    _C.set_generator_state(generator.initial_seed(), generator.get_offset())


def memory_allocated(device: _Device = None) -> int:
    """Returns the bytes that hold values now. A pending value has none yet."""
    return torch.accelerator.memory_allocated(_checked_index(device))


def max_memory_allocated(device: _Device = None) -> int:
    """Returns the peak of ``memory_allocated``."""
    return torch.accelerator.max_memory_allocated(_checked_index(device))


def memory_reserved(device: _Device = None) -> int:
    """Returns the allocated bytes plus those that are kept for reuse."""
    return torch.accelerator.memory_reserved(_checked_index(device))


def max_memory_reserved(device: _Device = None) -> int:
    """Returns the peak of ``memory_reserved``."""
    return torch.accelerator.max_memory_reserved(_checked_index(device))


def memory_stats(device: _Device = None) -> dict[str, Any]:
    """Returns the allocator's counters, under the keys of ``torch.accelerator.memory_stats``."""
    return torch.accelerator.memory_stats(_checked_index(device))


def mem_get_info(device: _Device = None) -> tuple[int, int]:
    """Returns the free bytes and the total. On the CPU, the total is the device's limit."""
    return torch.accelerator.get_memory_info(_checked_index(device))


def reset_peak_memory_stats(device: _Device = None) -> None:
    """Sets the peaks to the present values."""
    torch.accelerator.reset_peak_memory_stats(_checked_index(device))


def set_per_process_memory_fraction(fraction: float, device: _Device = None) -> None:
    """Caps the device's memory at a ``fraction`` of the machine's or the GPU's."""
    index = _checked_index(device)
    if not 0 <= fraction <= 1:
        raise ValueError(f"expected a fraction from 0 to 1, but got {fraction}")
    if not _C.shares_host_memory():
        library = torch.get_device_module(_C.library_device())
        library.set_per_process_memory_fraction(float(fraction), index)
        return
    _C.set_memory_limit(int(fraction * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")))


def empty_cache() -> None:
    """Returns the memory that is kept for reuse to the system."""
    torch.accelerator.empty_cache()


def get_amp_supported_dtype() -> list[torch.dtype]:
    """Returns the types that autocast may compute in."""
    return [torch.bfloat16, torch.float16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Returns true: every processor and GPU that weft runs on computes with bfloat16."""
    return True


def _is_in_bad_fork() -> bool:
    """Seeding works in any process, which is what PyTorch asks this for."""
    return False
