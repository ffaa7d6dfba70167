"""Installs the wheel that `make wheel` built, away from the checkout, and uses it."""

import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
(WHEEL,) = (ROOT / "dist").glob("*.whl")
RELEASE = torch.__version__.partition("+")[0]


@pytest.fixture(autouse=True)
def own_kernel_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path / "kernels"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, WHEEL]
    subprocess.run(install, check=True)
    return folder


def run(site, source):
    # With no PATH there is no compiler to find.
    environment = {**os.environ, "PYTHONPATH": str(site), "PATH": ""}
    command = [sys.executable, "-c", source]
    return subprocess.run(
        command, cwd=site, env=environment, capture_output=True, text=True, check=False
    )


def test_it_compiles_and_runs_a_kernel(site):
    result = run(
        site,
        "import torch, torch_weft as weft\n"
        "total = torch.ones(9).to('weft').mul(2).sum().item()\n"
        "print(weft.__file__, total, weft.metrics().kernels_compiled)",
    )
    assert result.stdout.split() == [str(site / "torch_weft/__init__.py"), "18.0", "1"], (
        result.stderr
    )


def test_it_is_a_manylinux_wheel_for_the_glibc_that_built_it():
    (needed,) = re.findall(r"-manylinux_2_(\d+)_", WHEEL.name)
    assert int(needed) <= int(platform.libc_ver()[1].split(".")[1])


def test_it_takes_only_the_manylinux_libraries_from_the_system(site):
    libraries = {path.name: path for path in site.glob("torch_weft*/*.so*")}
    dynamic = subprocess.check_output(["readelf", "--dynamic", *libraries.values()], text=True)
    needed = set(re.findall(r"Shared library: \[(.*)\]", dynamic)) - set(libraries)
    needed -= {path.name for path in (Path(torch.__file__).parent / "lib").iterdir()}
    allowed = r"(ld-linux.*|lib(c|dl|gcc_s|gomp|m|pthread|stdc\+\+|z))\.so"
    assert [name for name in needed if not re.match(allowed, name)] == []


def test_it_has_the_command_and_the_names_of_xla(site, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import torch_xla; print(torch_xla.device())")
    command = [sys.executable, site / "bin/weft", "run", "--xla", script]
    output = subprocess.check_output(
        command, env={**os.environ, "PYTHONPATH": str(site)}, text=True
    )
    assert output == "weft:0\n"


def test_it_requires_the_release_that_it_was_built_for():
    with zipfile.ZipFile(WHEEL) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("METADATA"))
        assert f"Requires-Dist: torch=={RELEASE}\n" in wheel.read(name).decode()


def test_another_release_gets_a_clear_message(site):
    result = run(site, "import torch; torch.__version__ = '2.11.9+cpu'; import torch_weft")
    assert result.returncode == 1
    assert f"built for PyTorch {RELEASE}, but PyTorch 2.11.9 is installed" in result.stderr


def test_llvm_is_inside_and_hidden(site):
    core = site / "torch_weft/libweft_core.so"
    dynamic = subprocess.check_output(
        ["readelf", "--dynamic", "--dyn-syms", "--wide", core], text=True
    )
    assert "_ZN4weft" in dynamic
    assert "libLLVM" not in dynamic
    assert "_ZN4llvm" not in dynamic


def test_a_libtorch_program_finds_it_and_trains(site, tmp_path):
    example = ROOT / "examples/cpp"
    prefixes = f"-DCMAKE_PREFIX_PATH={site / 'torch_weft'};{torch.utils.cmake_prefix_path}"
    subprocess.run(["cmake", "-S", example, "-B", tmp_path, "-G", "Ninja", prefixes], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    assert "loss on weft" in subprocess.check_output([tmp_path / "train"], text=True)
