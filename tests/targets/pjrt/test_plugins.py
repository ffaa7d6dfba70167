"""Finding a plugin, and doing with one that offers less than the CPU's."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest
from harness import run_python

PACKAGE = Path(importlib.util.find_spec("xla_plugins.xla_cpu_pjrt").origin).parent
PRELUDE = "import pytest, torch, torch_weft as weft\n"
UPDATE = """
x = torch.ones(4).to("weft")
x.mul_(3)
print(x.tolist(), weft.metrics().kernels_compiled)
"""


def run(source, **variables):
    return run_python(PRELUDE + source, env=os.environ | {k: str(v) for k, v in variables.items()})


def output_of(source, **variables):
    result = run(source, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def lesser(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "lesser_cpu.so"
    source = Path(__file__).with_name("lesser_plugin.c")
    command = ["cc", "-shared", "-fPIC", f"-I{PACKAGE / 'include'}", source, "-o", library, "-ldl"]
    subprocess.run(command, check=True)
    return {"WEFT_PJRT_PLUGIN": library, "REAL_PLUGIN": PACKAGE / "xla_cpu_pjrt.so"}


def obstacle(**variables):
    source = 'assert not torch.weft.is_available()\ntorch.ones(1, device="weft")'
    return run(source, **variables).stderr.splitlines()[-1]


def test_info_shows_the_plugin_and_its_devices():
    source = "import sys, torch_weft._cli as cli; sys.argv[1:] = ['info']; cli.main()"
    shown = output_of(source, WEFT_PJRT_PLUGIN="cpu", CPU_NUM_DEVICES=2)
    assert "pjrt: xla_cpu_pjrt (" in shown and "with weft:0 (cpu), weft:1 (cpu)\n" in shown


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"WEFT_PJRT_PLUGIN": "abacus"}, "to a path, or to one of: xla_cpu_pjrt"),
        ({"WEFT_PJRT_PLUGIN": "./abacus.so"}, "./abacus.so, which is not a file"),
        ({"WEFT_PJRT_PLUGIN": __file__}, "cannot be loaded"),
        ({"CPU_NUM_DEVICES": "some"}, "CPU_NUM_DEVICES must be a number"),
    ],
    ids=["name", "path", "file", "count"],
)
def test_a_bad_setting_says_what_to_do(variables, words):
    assert words in obstacle(**variables)


def test_several_plugins_need_a_choice(tmp_path):
    (package := tmp_path / "jax_plugins/abacus").mkdir(parents=True)
    (package / "plugin.so").touch()
    found = obstacle(PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}", WEFT_PJRT_PLUGIN="")
    assert "Set WEFT_PJRT_PLUGIN to one of: abacus, xla_cpu_pjrt" in found


def test_an_old_plugin_is_refused(lesser):
    assert "has version 0.3 of PJRT's interface" in obstacle(**lesser, LACKS="age")


def test_executables_are_kept_on_disk(tmp_path):
    outputs = [output_of(UPDATE, WEFT_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    assert outputs == [f"{[3.0] * 4} {compiles}\n" for compiles in (1, 0)]


@pytest.mark.parametrize("lack", ["donation", "serializing", "loading"])
def test_what_a_plugin_may_lack_changes_no_result(lesser, lack, tmp_path):
    for _ in range(1 if lack == "donation" else 2):
        output = output_of(UPDATE, **lesser, LACKS=lack, WEFT_CACHE_DIR=tmp_path / "cache")
        assert output.startswith(str([3.0] * 4))


def test_a_plugin_without_64_bits_runs_the_rest(lesser):
    source = """
with pytest.raises(RuntimeError, match="cannot put a tensor<2xf64> on the device.*lacks that"):
    torch.ones(2, dtype=torch.float64).to("weft")
layer = torch.nn.Linear(4, 4).to("weft")
y = layer(torch.ones(4, 4).to("weft")).softmax(1) * 0.5
z = y.double()
with pytest.raises(RuntimeError, match="cannot be compiled.*lacks that"):
    z.cpu()
print(round(y.sum().item(), 3))
"""
    assert output_of(source, **lesser, LACKS="64 bits") == "2.0\n"


def test_a_full_device_raises_pytorchs_error(lesser):
    source = """
with pytest.raises(torch.OutOfMemoryError, match="this device is full"):
    torch.ones(2000).to("weft")
"""
    assert output_of(source + UPDATE, **lesser, LACKS="memory").startswith(str([3.0] * 4))
