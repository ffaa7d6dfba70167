"""Compares recording ``a * b`` from Python with eager running it, on 4x4 tensors.

The time on weft includes the flushes that the loop causes, and waiting for them.
"""

import statistics
import time

import torch
import torch_weft as weft

CALLS = 50_000
ROUNDS = 15


def microseconds_per_call(device: str) -> float:
    a, b = torch.rand(4, 4).to(device), torch.rand(4, 4).to(device)
    start = time.perf_counter()
    for _ in range(CALLS):
        a * b
    weft.sync(wait=True)
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    pairs = [(microseconds_per_call("cpu"), microseconds_per_call("weft")) for _ in range(ROUNDS)]
    eager, recorded = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(ours / theirs for theirs, ours in pairs)
    print(f"a * b: eager {eager:.2f} us, recording {recorded:.2f} us, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
