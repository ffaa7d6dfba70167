import importlib.util
import pathlib
import subprocess
import sys

import ranks


def test_pytorch_xlas_names():
    cases = pathlib.Path(__file__).with_name("xla_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout


def test_pytorch_xlas_names_for_several_devices():
    program = pathlib.Path(__file__).with_name("xla_ranks.py")
    assert ranks.output_of("torch_weft", "run", "--xla", program) == "both are done\n"


def test_no_such_package_exists_unless_it_is_asked_for():
    assert importlib.util.find_spec("torch_xla") is None
