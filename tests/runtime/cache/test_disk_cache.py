"""Kernels outlive their process. The core's tests cover each kind of damage and the size cap."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EMULATED, run_python

PROGRAM = """
    import torch, torch_weft as weft
    {prelude}
    x = torch.randn(30, 50)
    for formula in (lambda x: x.softmax(1), lambda x: x.t().cumsum(1), lambda x: x.erf().amax(0)):
        torch.testing.assert_close(formula(x.to("weft")).cpu(), formula(x))
    print(weft.metrics().kernels_compiled)
"""


def compiles(cwd, prelude="", **variables):
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("WEFT_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment = inherited | {"HOME": str(cwd)} | {k: str(v) for k, v in variables.items()}
    result = run_python(PROGRAM.format(prelude=prelude), env=environment, cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return int(result.stdout)


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_second_process_compiles_only_what_is_damaged(tmp_path):
    assert compiles(tmp_path) == 3
    assert compiles(tmp_path) == 0
    emptied, truncated, flipped = entries(tmp_path / ".cache/weft")
    emptied.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:-100])
    code = bytearray(flipped.read_bytes())
    code[len(code) // 2] ^= 0xFF
    flipped.write_bytes(code)
    assert compiles(tmp_path) == 3


def test_processes_may_fill_one_folder_at_once(tmp_path):
    with ThreadPoolExecutor() as pool:
        counts = list(pool.map(lambda _: compiles(tmp_path, WEFT_CACHE_DIR="kernels"), range(3)))
    assert sum(counts) >= 3
    assert len(entries(tmp_path)) == len(entries(tmp_path / "kernels")) == 3
    assert compiles(tmp_path, WEFT_CACHE_DIR=tmp_path / "kernels") == 0


def test_the_default_follows_xdg(tmp_path):
    compiles(tmp_path, XDG_CACHE_HOME=tmp_path / "xdg")
    assert len(entries(tmp_path)) == len(entries(tmp_path / "xdg/weft")) == 3


@pytest.mark.parametrize(
    ("folder", "prelude"),
    [("", ""), ("full", "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))")],
    ids=["turned off", "full"],
)
def test_a_cache_that_is_off_or_full_keeps_nothing(tmp_path, folder, prelude):
    if prelude and EMULATED:
        pytest.skip("the emulator writes files too")
    assert compiles(tmp_path, prelude, WEFT_CACHE_DIR=folder) == 3
    assert entries(tmp_path) == []
