"""Building from source keeps the PyTorch that is installed, though pip hides it from the build."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"

HOOKS = f"""
import sys
sys.path.append({str(TOOLS)!r})
from torch_requirement import *
print(get_requires_for_dynamic_metadata({{}}), dynamic_metadata({{}}, {{}})["dependencies"])
"""


@pytest.fixture
def build(tmp_path):
    """Runs Python as pip runs a build, for an environment with the given release of PyTorch."""
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.path.remove({str(packages)!r})")
    inherited = {name: value for name, value in os.environ.items() if "WEFT" not in name}

    def run(installed, *arguments, **variables):
        if installed:
            (packages / "torch").mkdir(exist_ok=True)
            (packages / "torch/__init__.py").touch()
            (packages / "torch/version.py").write_text(f"__version__ = {installed!r}")
        environment = {**inherited, "PYTHONPATH": str(tmp_path), **variables}
        command = [tmp_path / "bin/python", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run


def test_an_installed_release_is_built_against_and_required(build):
    assert build("2.12.1+cu130", "-c", HOOKS).stdout == "[] ['torch==2.12.1']\n"
    for_cmake = build("2.12.1+cu130", TOOLS / "torch_requirement.py").stdout
    assert for_cmake.endswith("site-packages/torch;2.12.1")


def test_with_none_the_default_is_fetched(build):
    assert build(None, "-c", HOOKS).stdout == "['torch==2.13.0'] ['torch==2.13.0']\n"


def test_a_release_that_is_named_is_fetched(build):
    result = build("2.12.1", "-c", HOOKS, WEFT_TORCH_VERSION="2.11.0")
    assert result.stdout.startswith("['torch==2.11.0']")


def test_an_old_release_is_refused(build):
    result = build("2.9.1+cu128", "-c", HOOKS)
    assert result.returncode == 1
    assert result.stderr.startswith("Weft needs PyTorch 2.11 or later, but found 2.9.1+cu128.")
