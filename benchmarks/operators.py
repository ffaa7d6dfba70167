"""Times single operators beside eager, on operands that are in the cache.

With nothing to fuse, these are the cases that suit weft least. A round calls an operator ten times,
in turns with eager. Weft starts each call at once, and waits either after the last or after each.
A speedup is the median over the rounds.

    python operators.py
    python operators.py sum cat      # those whose names have one of these words
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torch_weft

CALLS = 10
aten = torch.ops.aten
rand = torch.randn
Case = tuple[Callable[..., Any], list[torch.Tensor]]


def image(*sizes: int) -> torch.Tensor:
    return rand(sizes).contiguous(memory_format=torch.channels_last)


def indices(limit: int, *sizes: int) -> torch.Tensor:
    return torch.randint(0, limit, sizes)


def max_pool_gradient() -> Case:
    x = image(8, 64, 56, 56)
    y, places = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    return (
        lambda g, x, i: aten.max_pool2d_with_indices_backward(g, x, [3], [2], [1], [1], False, i),
        [y, x, places],
    )


def average_pool_gradient(taps: int, padding: int) -> Case:
    return (
        lambda g, x: aten.avg_pool2d_backward(g, x, [taps], [2], [padding], False, True, None),
        [image(8, 64, 28, 28), image(8, 64, 56, 56)],
    )


def batch_norm(x: torch.Tensor) -> Case:
    return (
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        [x, rand(x.size(1)), rand(x.size(1))],
    )


def depthwise(x: torch.Tensor, taps: int) -> Case:
    channels = x.size(1)
    return (
        lambda x, w: F.conv2d(x, w, padding=taps // 2, groups=channels),
        [x, rand(channels, 1, taps, taps)],
    )


def cases() -> dict[str, Case]:
    return {
        "sum, 256K": (torch.sum, [rand(512, 512)]),
        "sum, 1M": (torch.sum, [rand(1024, 1024)]),
        "sum of rows": (lambda x: x.sum(1), [rand(1024, 1024)]),
        "sum of columns": (lambda x: x.sum(0), [rand(1024, 1024)]),
        "max, 256K": (torch.max, [rand(512, 512)]),
        "max, 1M": (torch.max, [rand(1024, 1024)]),
        "max of rows": (lambda x: x.amax(1), [rand(1024, 1024)]),
        "cat of two": (lambda *x: torch.cat(x, -1), [rand(1024, 500), rand(1024, 300)]),
        "cat of four": (lambda *x: torch.cat(x, -1), [rand(2048, 100) for _ in range(4)]),
        "cat of eight": (lambda *x: torch.cat(x, -1), [rand(2048, 64) for _ in range(8)]),
        "pad": (lambda x: F.pad(x, (3, 5)), [rand(1024, 1000)]),
        "batch norm, channels last": batch_norm(image(8, 64, 56, 56)),
        "batch norm, many channels last": batch_norm(image(16, 256, 14, 14)),
        "group norm, channels last": (lambda x: F.group_norm(x, 4), [image(4, 64, 56, 56)]),
        "index_add": (
            lambda x, i, v: x.index_add(0, i, v),
            [rand(5000, 64), indices(5000, 20_000), rand(20_000, 64)],
        ),
        "index_add of numbers": (
            lambda x, i, v: x.index_add(0, i, v),
            [rand(5000), indices(5000, 200_000), rand(200_000)],
        ),
        "scatter_add of rows": (
            lambda x, i, v: x.scatter_add(0, i.expand_as(v), v),
            [rand(5000, 64), indices(5000, 20_000, 1), rand(20_000, 64)],
        ),
        "scatter_add down columns": (
            lambda x, i, v: x.scatter_add(0, i, v),
            [rand(1000, 64), indices(1000, 4000, 64), rand(4000, 64)],
        ),
        "scatter_add along rows": (
            lambda x, i, v: x.scatter_add(1, i, v),
            [rand(512, 512), indices(512, 512, 512), rand(512, 512)],
        ),
        "max pool's gradient, channels last": max_pool_gradient(),
        "average pool's gradient, channels last": average_pool_gradient(2, 0),
        "overlapping pool's gradient, channels last": average_pool_gradient(3, 1),
        "depthwise": depthwise(rand(4, 96, 56, 56), 3),
        "depthwise, channels last": depthwise(image(4, 96, 56, 56), 3),
        "depthwise 7x7, channels last": depthwise(image(4, 192, 28, 28), 7),
        "product, 256": (torch.mm, [rand(256, 256), rand(256, 256)]),
        "product, 512": (torch.mm, [rand(512, 512), rand(512, 512)]),
        "product, batched": (torch.bmm, [rand(16, 128, 64), rand(16, 64, 128)]),
        "convolution 3x3, channels last": (
            lambda x, w: F.conv2d(x, w, padding=1),
            [image(4, 64, 56, 56), image(64, 64, 3, 3)],
        ),
        "convolution 1x1, channels last": (
            F.conv2d,
            [image(4, 256, 28, 28), image(128, 256, 1, 1)],
        ),
        "embedding bag": (
            lambda i, w: F.embedding_bag(i, w),
            [indices(20_000, 500, 23), rand(20_000, 36)],
        ),
    }


def seconds(
    function: Callable[..., Any], operands: list[torch.Tensor], waits: bool = False
) -> float:
    """Of one call. Each result is made, and is dropped after the next."""
    is_lazy = operands[0].device.type == "weft"
    start = time.perf_counter()
    for _ in range(CALLS):
        result = function(*operands)
        if is_lazy:
            torch_weft.sync(wait=waits)
    if is_lazy:
        torch_weft.sync(wait=True)
    del result
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    print(f"{'':44}eager us   weft us  speedup  waiting for each")
    for name, (function, operands) in cases().items():
        if args.words and not any(word in name for word in args.words):
            continue
        moved = [operand.to("weft") for operand in operands]
        torch.testing.assert_close(
            function(*moved).cpu(), function(*operands), rtol=1e-3, atol=1e-3
        )
        eager: list[float] = []
        ours: list[float] = []
        awaited: list[float] = []
        for _ in range(args.rounds):
            for times, own in ((eager, operands), (ours, moved), (awaited, moved)):
                time.sleep(0.015)  # the other's threads stop spinning
                seconds(function, own, times is awaited)
                times.append(seconds(function, own, times is awaited))
        speedup, with_waits = (
            statistics.median(e / w for e, w in zip(eager, times, strict=True))
            for times in (ours, awaited)
        )
        print(
            f"{name:44}{statistics.median(eager) * 1e6:8.0f}{statistics.median(ours) * 1e6:10.0f}"
            f"{speedup:9.2f}{with_waits:18.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
