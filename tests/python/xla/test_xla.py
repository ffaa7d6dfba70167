import importlib.util
import os
import pathlib
import subprocess
import sys

import pytest
import ranks
import torch
import torch_weft  # noqa: F401


def run_cases(name, environment):
    cases = pathlib.Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert result.returncode == 0, result.stdout


def test_pytorch_xlas_names():
    run_cases("xla_cases.py", os.environ)


@pytest.mark.skipif(not importlib.util.find_spec("xla_plugins"), reason="it needs the CPU's plugin")
def test_one_process_drives_several_devices():
    others = {name: value for name, value in os.environ.items() if not name.startswith("WEFT_")}
    settings = {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "4"}
    run_cases("xla_sharding_cases.py", others | settings)


def test_pytorch_xlas_names_for_several_devices():
    program = pathlib.Path(__file__).with_name("xla_ranks.py")
    assert ranks.output_of("torch_weft", "run", "--xla", program) == "both are done\n"


def test_no_such_package_exists_unless_it_is_asked_for():
    assert importlib.util.find_spec("torch_xla") is None
    assert torch.device("xla").type == "xla"
    assert torch.device("weft").type != "xla"
