"""Everything in `torch.accelerator`, and what `torch.weft` says about the device."""

import importlib
import inspect
import os
import pkgutil

import pytest
import torch
import torch_weft as weft
from harness import ON_GPU, cpu_only, run_python
from torch import accelerator


def with_device_index(context):
    with context(0):
        assert accelerator.current_device_index() == 0


def capture_and_replay(make_graph):
    count, graph = torch.zeros(1, device="weft"), make_graph()
    with graph:
        count += 1
    graph.replay()
    assert count.item() == 1


#: Whatever is not here is called with no arguments, so that a new function is tried too.
USES = {
    "Graph": capture_and_replay,
    "device_index": with_device_index,
    "set_device_idx": lambda function: function(0),
    "set_device_index": lambda function: function(0),
    "set_stream": lambda function: function(accelerator.current_stream()),
}


def public_callables():
    names = [m.name for m in pkgutil.walk_packages(accelerator.__path__, "torch.accelerator.")]
    return {
        name: value
        for module in [accelerator, *map(importlib.import_module, names)]
        for name, value in inspect.getmembers(module, callable)
        if not name.startswith("_") and value.__module__.startswith("torch.accelerator")
    }


def use(name, function):
    USES.get(name, lambda function: function())(function)


def use_each_first():
    """Each in a process of its own, where nothing has used the device."""
    for name, function in public_callables().items():
        if os.fork() == 0:
            use(name, function)
            os._exit(0)
        print(name, os.wait()[1], flush=True)


def test_every_function_works_before_the_device_is_used():
    result = run_python(
        "import test_accelerator; test_accelerator.use_each_first()", cwd=os.path.dirname(__file__)
    )
    assert result.stdout.splitlines() == [f"{name} 0" for name in public_callables()], result.stderr


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_function_works_with_work_pending():
    functions = public_callables()
    assert {"empty_cache", "get_memory_info", "synchronize"} <= set(functions)
    x = torch.zeros(3, device="weft")
    for name, function in functions.items():
        x += 1
        use(name, function)
    assert x.tolist() == [len(functions)] * 3


@pytest.mark.parametrize("name", ["get_memory_info", "memory_stats", "get_device_capability"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(RuntimeError, match="there is no device weft:99"):
        getattr(accelerator, name)(99)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_the_supported_types_are_all_but_the_quantized():
    types = accelerator.get_device_capability()["supported_dtypes"]
    assert {torch.bfloat16, torch.complex128, torch.float8_e4m3fn, torch.uint16} <= types
    assert torch.qint8 not in types
    assert all(torch.empty(2, dtype=each, device="weft").dtype == each for each in types)
    assert torch.weft.is_bf16_supported()


def test_properties():
    properties = torch.weft.get_device_properties("weft:0")
    assert properties.name == torch.weft.get_device_name() != ""
    assert properties.total_memory == torch.weft.mem_get_info()[1]
    assert properties.multi_processor_count > 0
    assert (properties.major >= 8) == ON_GPU
    with pytest.raises(ValueError, match="weft:99"):
        torch.weft.get_device_name(99)


def test_memory_stats_follow_a_tensor():
    weft.sync(wait=True)
    before = torch.weft.memory_stats()
    x = torch.ones(2**20).to("weft")
    after = torch.weft.memory_stats()
    for key in ("allocated_bytes.all.current", "active_bytes.all.current"):
        assert after[key] - before[key] == x.nbytes
    assert after["reserved_bytes.all.current"] == torch.weft.memory_reserved() >= x.nbytes
    free, total = torch.weft.mem_get_info()
    assert 0 < free <= total - x.nbytes


@cpu_only
def test_free_memory_is_within_the_limit_and_what_the_machine_has():
    with open("/proc/meminfo") as lines:
        machine = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}
    torch.weft.empty_cache()
    assert torch.weft.mem_get_info()[0] < machine["MemTotal"] - machine["AnonPages"] // 2
    weft.sync(wait=True)
    torch.weft.set_per_process_memory_fraction(0)
    try:
        assert torch.weft.mem_get_info() == (0, 0)
    finally:
        torch.weft.set_per_process_memory_fraction(1)


def test_the_totals_count_what_was_allocated_and_freed():
    weft.sync(wait=True)
    accelerator.reset_accumulated_memory_stats()
    for _ in range(3):
        torch.ones(2**10).to("weft")
    stats = torch.weft.memory_stats()
    for total in ("allocated", "freed"):
        assert stats[f"allocation.all.{total}"] == 3
        assert stats[f"allocated_bytes.all.{total}"] == 3 * 2**12


def test_the_profiler_charges_memory_to_what_allocates_it():
    x = torch.ones(256, 256)
    weft.sync(wait=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        ours = x.to("weft")
        result = (ours.sin() + 1).exp()
        weft.sync(wait=True)
        del ours, result
    usage = {row.key: row.device_memory_usage for row in profile.key_averages()}
    assert usage["aten::to"] == usage["weft::kernel sin+add+exp"] == x.nbytes
    assert usage["aten::sin"] == 0
    assert usage["[memory]"] == -2 * x.nbytes
