"""Each patch is still needed, and none can break an import."""

import importlib
import sys
from pathlib import Path

import probes
import pytest
import torch
from harness import ON_GPU, run_python
from torch_weft import _import_hooks
from torch_weft._patches import TABLE, _table


@pytest.mark.parametrize("name", probes.PATCHES)
def test_a_patch_is_still_needed(name, tmp_path, monkeypatch):
    row = probes.PATCHES[name][0]
    if ON_GPU:
        # A machine with a GPU may have only what came with it.
        pytest.importorskip(row.modules[0].partition(".")[0])
    probe = probes.find(name)
    assert row.why
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for mark in getattr(probe, "pytestmark", ()):
        if mark.name == "skipif" and mark.args[0]:
            pytest.skip(mark.kwargs["reason"])
    if not row.is_meant_for(row.modules[0]):
        pytest.skip(f"it is for {row.versions}")
    for check in (probes.fails_without_patch, probes.passes_with_patch):
        (tmp_path / check.__name__).mkdir()
        monkeypatch.chdir(tmp_path / check.__name__)
        if getattr(probe, "needs_own_process", False):
            result = run_python(f"""
                import probes
                assert probes.{check.__name__}({name!r})
            """)
            assert result.returncode == 0, f"{check.__name__}: {result.stderr}"
        else:
            assert check(name), [each.outcomes for each in probes.PATCHES[name]]


def test_each_probe_has_a_patch():
    assert sum(map(len, probes.PATCHES.values())) == len(TABLE)
    files = {path.stem for path in Path(probes.__file__).parent.glob("[a-z]*.py")}
    assert files == {name.partition(".")[0] for name in probes.PATCHES}


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Imports a small library, and a module that uses it, under the patches declared so far."""
    (tmp_path / "loom.py").write_text("__version__ = '2.5.1'\ndef double(x): return 2 * x")
    (tmp_path / "weaver.py").write_text("from loom import double")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(_table, "TABLE", [])
    monkeypatch.setattr(_import_hooks, "_hooks", list(_import_hooks._hooks))

    def load(is_first):
        if is_first:
            importlib.import_module("weaver")
        for row in _table.TABLE:
            row.install()
        assert ("loom" in sys.modules) == is_first
        return importlib.import_module("weaver")

    yield load
    del sys.modules["loom"], sys.modules["weaver"]


either_order = pytest.mark.parametrize("is_first", [False, True])


@either_order
def test_a_patch_reaches_names_that_were_imported(library, is_first):
    _table.wraps("loom", "double", since="2")(lambda double, x: double(x) + 1)
    assert library(is_first).double(x=3) == 7
    assert type(sys.modules["loom"].__loader__) is importlib.machinery.SourceFileLoader


@either_order
@pytest.mark.filterwarnings("error")
def test_patches_that_do_not_fit_are_left_out(library, is_first, caplog):
    _table.wraps("loom", "gone", since="2")(lambda gone: None)
    _table.wraps("loom", "double", since="2")(lambda double, renamed: None)
    _table.wraps("loom", "double", since="2")(lambda double: None)
    _table.edits("loom", since="2.5", until="2.10")(lambda loom: 1 / 0)
    # These two are not meant for this release, so nothing is said.
    _table.wraps("loom", "future", since="2.10")(lambda future: None)
    _table.wraps("loom", "past", since="1", until="2.5")(lambda past: None)
    assert library(is_first).double(3) == 6
    assert ["does not fit this release of loom" in line for line in caplog.messages] == [True] * 4


def test_importing_weft_imports_no_library_that_it_patches():
    result = run_python("""
        import sys, torch
        before = set(sys.modules)
        from torch_weft._patches import TABLE
        patched = {name for row in TABLE for name in row.modules if row.when is None}
        print(sorted(patched & set(sys.modules) - before))
    """)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_compiles_a_function_that_is_patched():
    """Importing ``torch.distributed.optim`` does that."""
    from torch.distributed.optim import _FunctionalAdagrad

    weight = torch.ones(2)
    _FunctionalAdagrad([weight], lr=0.5).step([torch.ones(2)])
    assert weight.tolist() == [0.5, 0.5]
