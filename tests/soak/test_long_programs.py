"""Flat memory and linear time, over programs of full length."""

import time

import pytest
import torch
import torch_weft as weft
from endurance import Chain, Shapes, Training
from harness import resident_mib

LAPS = 10


@pytest.mark.parametrize(
    ("kind", "steps"), [(Chain, 1_000_000), (Training, 10_000), (Shapes, 10_000)]
)
def test_late_steps_cost_what_early_ones_do(kind, steps):
    torch.weft.empty_cache()
    program, seconds, memory = kind(), [], []
    for lap in range(LAPS):
        start = time.process_time()
        for number in range(lap * steps // LAPS, (lap + 1) * steps // LAPS):
            program.step(number)
        seconds.append(time.process_time() - start)
        memory.append(resident_mib())
    weft.sync(wait=True)
    program.verify()
    print(kind.__name__, *(f"{s:.2f} s {m:.0f} MiB," for s, m in zip(seconds, memory, strict=True)))
    # Times are noisy, but quadratic growth would make this ratio about 4.
    assert min(seconds[-3:]) < 2.5 * max(seconds[1:3])
    # The plan cache may still be filling.
    assert max(memory) - memory[1] < 100
