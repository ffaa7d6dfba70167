"""Long programs and large tensors, as far as is quick. `make soak` goes all the way."""

import pytest
import torch
from endurance import Chain, Shapes, Training
from harness import counting, cpu_only, run_python


@pytest.mark.parametrize(("kind", "steps"), [(Chain, 60_000), (Training, 100), (Shapes, 100)])
def test_more_steps_need_no_more_memory_or_kernels(kind, steps):
    program, held = kind(), []
    for lap in range(2):
        with counting() as counts:
            for number in range(lap * steps, (lap + 1) * steps):
                program.step(number)
        held.append(torch.weft.memory_allocated())
    program.verify()
    assert held[1] <= held[0]
    assert counts.kernels_compiled == 0


def test_positions_past_32_bits():
    """Fusion gives the positions without the memory."""
    count = (1 << 31) + 99
    with counting() as counts:
        total = torch.arange(count, device="weft").sum()
    assert (total.item(), counts.kernels_launched) == (count * (count - 1) // 2, 1)


def test_moving_a_model_does_not_double_its_memory():
    result = run_python("""
        import torch, torch_weft
        from harness import resident_mib
        torch.ones(9).to("weft").sum().item()
        start = resident_mib()
        model = torch.nn.Sequential(*(torch.nn.Linear(2048, 1024) for _ in range(32)))
        model.to("weft")
        torch_weft.sync(wait=True)
        print((resident_mib("VmHWM") - start) / 256)
    """)
    assert result.stdout, result.stderr
    assert 0.9 < float(result.stdout) < 1.25


@cpu_only
def test_the_number_of_threads_is_obeyed_whenever_it_is_set():
    """A team's threads take the name of the executor, and only those that have work get to run."""
    result = run_python("""
        import contextlib, pathlib, time, torch, torch_weft

        def run_times():
            times = {}
            for task in pathlib.Path("/proc/self/task").iterdir():
                with contextlib.suppress(OSError):
                    if (task / "comm").read_text().startswith("weft"):
                        times[task] = (task / "schedstat").read_text().split()[0]
            return times

        x = torch.ones(700, 700).to("weft")
        for count in (1, 3, 2, 1):
            torch.set_num_threads(count)
            for work in (lambda: x.sin().exp().sum(), lambda: x.sort().values[0, 0]):
                work().item()
                before = None
                while before != (before := run_times()):
                    time.sleep(0.1)
                result = work()
                torch_weft.sync()  # or this thread might stand in for the executor
                result.item()
                time.sleep(0.1)
                print(sum(before.get(task) != now for task, now in run_times().items()))
    """)
    assert result.stdout.split() == list("11332211"), result.stderr
