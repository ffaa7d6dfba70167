"""Measures the processor's memory, and this process's use of it."""

import ctypes
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from native import compiled

LINE_BYTES = 64
STREAMED_BYTES = 1 << 30  # far more than the caches hold


def fields_of(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def processor() -> str:
    """With its family and model, since a virtual machine may give only the brand."""
    info = fields_of("/proc/cpuinfo")
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key} {info[key]}" for key in keys if key in info)
    return f"{info.get('model name', platform.machine())} ({numbers})"


def resident_bytes(field: str = "VmRSS") -> int:
    return int(fields_of("/proc/self/status")[field].split()[0]) * 1024


def take_peak_bytes() -> int:
    """The most that was resident since the last call."""
    peak = resident_bytes("VmHWM")
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def trim_heap() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def bandwidth_meter(threads: int) -> Callable[[], float]:
    """Each call gives the bytes per second of a streaming read, in the best of a few ways."""
    sum_lines = compiled("read_peak.c").sum_lines
    sum_lines.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    sum_lines.restype = ctypes.c_uint64
    ways = (1, 2, 4, 8)
    lines = STREAMED_BYTES // LINE_BYTES // threads // max(ways) * max(ways)  # for each thread
    words_in_line = LINE_BYTES // 8
    ones = np.ones((lines * threads + 1) * words_in_line, np.uint64)

    def rate(streams: int) -> float:
        first = ones.ctypes.data + -ones.ctypes.data % LINE_BYTES
        parts = [first + thread * lines * LINE_BYTES for thread in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            words: int = sum(pool.map(lambda part: sum_lines(part, lines, streams), parts))
            seconds = time.perf_counter() - start
        if words != threads * lines * words_in_line:
            raise RuntimeError("the streaming read skipped some of its memory")
        return 8 * words / seconds

    return lambda: max(rate(streams) for streams in ways * 3)
