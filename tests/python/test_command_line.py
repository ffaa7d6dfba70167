import json
import os
import subprocess
import sys
import textwrap

import pytest
from harness import ON_GPU


def weft(*arguments, **environment):
    command = [sys.executable, "-m", "torch_weft", *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


@pytest.fixture
def script(tmp_path):
    def write(source):
        path = tmp_path / 'my "script".py'
        path.write_text("import sys, torch\n" + textwrap.dedent(source).lstrip("\n"))
        return path

    return write


def test_run_passes_arguments_and_status_and_reports(script, tmp_path):
    (tmp_path / "neighbour.py").write_text("VALUE = 2")
    path = script("""
        import neighbour
        print(__name__, sys.argv[1:], (torch.ones(9, device="weft") * neighbour.VALUE).sum().item())
        sys.exit(3)
    """)
    trace = tmp_path / 'the "trace".json'
    result = weft("run", "--trace", trace, path, "--check", "x")
    assert (result.returncode, result.stdout) == (3, "__main__ ['--check', 'x'] 18.0\n")
    assert f"{path}:3: a read (item)" in result.stderr
    names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert {"aten::mul", "weft::kernel mul+sum", "weft::wait for a read (item)"} <= names


BAD_INDEX = """
    x = torch.ones(4, device="weft")
    y = x[(x[:1] * 7).long()]
    print("went on")
"""


def test_blocking_raises_from_the_operators_own_line(script):
    late, blocking = weft("run", script(BAD_INDEX)), weft("run", "--blocking", script(BAD_INDEX))
    assert (late.returncode, late.stdout) == (1, "went on\n")
    assert (blocking.returncode, blocking.stdout) == (1, "")
    assert "IndexError" in late.stderr
    assert ", line 3, in <module>" in blocking.stderr
    assert "runpy" not in blocking.stderr


def test_check_passes_a_real_model(script):
    path = script("""
        from torch import nn
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Conv2d(3, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(2),
            nn.Flatten(2), nn.TransformerEncoderLayer(64, 2, 96, dropout=0.0), nn.Dropout(),
            nn.Flatten(), nn.Linear(24 * 64, 5),
        ).to("weft")
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            x = torch.empty(8, 3, 16, 16, device="weft")
            x[:4], x[4:] = torch.randn(2, 4, 3, 16, 16).to("weft")
            nn.functional.cross_entropy(model(x), torch.arange(8, device="weft") % 5).backward()
            optimizer.step()
    """)
    result = weft("run", "--check", path)
    assert result.returncode == 0, result.stderr


def test_check_names_the_first_kernel_that_differs(script):
    path = script("""
        library = torch.library.Library("aten", "IMPL")
        library.impl("tanh", lambda x: x.sin(), "CPU")
        x = torch.arange(40.0).to("weft")
        good = x.cos().sum()
        bad = ((x * good).tanh() + 1).sum()
        worse = bad.tanh() * 3
    """)
    result = weft("run", "--check", path)
    assert result.returncode == 1
    assert "weft's kernel cos+sum+mul+tanh+add differs" in result.stderr
    assert f"(from aten::tanh at {path}:6," in result.stderr


def test_info_and_cache(script, tmp_path):
    cache = tmp_path / "cache"
    weft("run", script("torch.ones(9, device='weft').exp().cpu()"), WEFT_CACHE_DIR=cache)
    (cache / "notes.txt").write_text("mine")
    info = weft("info", WEFT_CACHE_DIR=cache).stdout
    assert f"{cache}: 1 kernels" in info
    assert f"target   {'cuda' if ON_GPU else 'cpu'}" in info
    assert weft("cache", "clear", WEFT_CACHE_DIR=cache).stdout.startswith("removed 1 kernels")
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]
    assert weft("cache").stdout.startswith("off")


def test_bad_paths_are_refused_before_anything_runs(script, tmp_path):
    missing = weft("run", tmp_path / "missing.py")
    unwritable = weft("run", "--trace", tmp_path / "no" / "trace.json", script("print('ran')"))
    for result, name in ((missing, "missing.py"), (unwritable, "trace.json")):
        assert (result.returncode, result.stdout) == (2, "")
        assert name in result.stderr
        assert "Traceback" not in result.stderr


def test_xla_flag_and_debug_level(script):
    path = script("""
        import torch_xla
        x = torch.ones(9, device=torch_xla.device()) * 2
        torch_xla.sync()
    """)
    result = weft("run", "--xla", path, PT_XLA_DEBUG_LEVEL=2)
    assert result.returncode == 0
    assert f"for a sync at {path}:4" in result.stderr
