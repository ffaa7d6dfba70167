"""Times BERT's three matrix products in float32, against the processor's multiply-add peak.

The peak, eager and weft take turns. As in the model, each product has another weight, and the
weights together are too large for the caches. Measuring the peak needs a C compiler.
"""

import ctypes
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
import torch_weft as weft
from native import compiled

SHAPES = [(128, 768, 768), (128, 768, 3072), (128, 3072, 768)]
WEIGHT_BYTES = 256 << 20
ROUNDS = 9

#: Does some work, and returns how many floating-point operations that was.
Work = Callable[[], float]


def peak_work() -> Work:
    function = compiled("fma_peak.c").multiply_add
    function.restype = ctypes.c_double

    def on_one_thread(_: int) -> float:
        return float(function(ctypes.c_long(50_000_000), ctypes.byref(ctypes.c_float(0.5))))

    def work() -> float:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return sum(pool.map(on_one_thread, range(torch.get_num_threads())))

    return work


def product_work(device: str, rows: int, depth: int, columns: int) -> Work:
    x = torch.randn(rows, depth).to(device)
    count = WEIGHT_BYTES // (4 * depth * columns)
    weights = [torch.randn(columns, depth).to(device) for _ in range(count)]

    def work() -> float:
        results = [F.linear(x, weight) for weight in weights]
        weft.sync(wait=True)
        return 2.0 * rows * depth * columns * len(results)

    return work


def gigaflops(work: Work) -> float:
    time.sleep(0.1)  # the previous contender's threads stop spinning
    start = time.perf_counter()
    return work() / (time.perf_counter() - start) / 1e9


def main() -> None:
    peak = peak_work()
    print(f"{'GFLOP/s':18}    peak   eager    weft  weft / peak")
    for shape in SHAPES:
        works = [peak, product_work("cpu", *shape), product_work("weft", *shape)]
        rounds = [[gigaflops(work) for work in works] for _ in range(ROUNDS + 2)][2:]
        medians = "".join(
            f"{statistics.median(column):8.0f}" for column in zip(*rounds, strict=True)
        )
        share = statistics.median(row[2] / row[0] for row in rounds)
        print(f"{' x '.join(map(str, shape)):18}{medians}{share:13.0%}")


if __name__ == "__main__":
    main()
