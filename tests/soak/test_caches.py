"""Plans and kernels stay within their stated limits."""

import random

import torch
import torch_weft as weft
from harness import resident_mib


def test_plans_take_at_most_32_mib():
    def step(length):
        x = torch.ones(length, 8).to("weft")
        for _ in range(10):
            x = (x * 2).softmax(0).softmax(1)
        x.cpu()

    for length in range(5, 25):
        step(length)
    before, plans = resident_mib(), weft.metrics().plans_built
    for length in range(6000):
        step(5 + length % 3000)
    # The first were gone by the time that they came round again.
    assert weft.metrics().plans_built - plans > 5000
    torch.weft.empty_cache()
    assert resident_mib() - before < 40


def test_code_stops_growing_at_8192_kernels():
    r, x = random.Random(0), torch.ones(9).to("weft")
    steps = [torch.abs, torch.neg, torch.floor, torch.ceil, torch.square, torch.trunc, torch.relu]

    def pages_after(count):
        while weft.metrics().kernels_compiled < count:
            y = x
            for step in r.choices(steps, k=7):
                y = step(y)
            y.cpu()
        with open("/proc/self/maps") as maps:
            spans = [line.split() for line in maps]
        ends = [span[0].split("-") for span in spans if span[1] == "r-xp" and len(span) == 5]
        return sum(int(end, 16) - int(begin, 16) for begin, end in ends) // 4096

    weft.reset_metrics()
    full, memory = pages_after(9000), resident_mib()
    assert full >= 8192
    assert pages_after(11000) - full < 50 and resident_mib() - memory < 4
