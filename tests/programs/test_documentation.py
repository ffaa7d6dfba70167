"""The manual's programs print what it shows, its links lead somewhere, and its API is whole.

A page's Python blocks make one program. A text block shows what the Python block before it prints,
with `...` for what is left out. `<!-- not run -->` marks a block that needs a download.
"""

import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import torch_weft as weft
from harness import ON_GPU, cpu_only, run_python

ROOT = next(folder for folder in Path(__file__).parents if (folder / "pyproject.toml").exists())
DOCS = ROOT / "docs"
GUIDES = sorted(DOCS.glob("guides/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
FENCE = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
END_OF_BLOCK = "-- end of block --"
#: Times, places, and counts that depend on what the process has compiled before.
UNSTABLE = re.compile(r"\d+\.\d{3}\b|\S*\.py:\d+|(?<=plans built )\d+|(?<=kernels compiled )\d+")

TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
#: Python's arguments, for the pages that change their process for good or need several.
OWN_PROCESS = {
    "guides/accelerators.md": [],
    "guides/distributed.md": TORCHRUN,
    "guides/libraries.md": [],
    "guides/xla.md": [],
}
NEED_PACKAGES = {"guides/accelerators.md", "guides/export.md"}
SETTINGS = {
    "guides/accelerators.md": {
        "WEFT_TARGET": "pjrt",
        "WEFT_PJRT_PLUGIN": "xla_cpu_pjrt",
        "CPU_NUM_DEVICES": "4",
    }
}


def name_of(page):
    return str(page.relative_to(DOCS if page.is_relative_to(DOCS) else ROOT))


def examples_of(page):
    """Each block's source, and its output if the page shows that."""
    examples = []
    for is_skipped, language, body in FENCE.findall(page.read_text()):
        if language == "python" and not is_skipped:
            examples.append([body, None])
        elif language == "text":
            examples[-1][1] = body
    return examples


def pages_with_programs():
    others = [ROOT / "README.md", *sorted(DOCS.glob("reference/*.md"))]
    return [*GUIDES, *filter(examples_of, others)]


def stable_part(output):
    return " ".join(UNSTABLE.sub("#", output).split())


@pytest.mark.parametrize("page", pages_with_programs(), ids=name_of)
def test_a_pages_program_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    if ON_GPU and name_of(page) in NEED_PACKAGES:
        pytest.skip("a GPU's machine may lack its packages")
    examples = examples_of(page)
    end = f"if __import__('os').getenv('RANK', '0') == '0': print({END_OF_BLOCK!r})\n"
    script = tmp_path / "example.py"
    script.write_text("".join(source + end for source, _ in examples))
    monkeypatch.chdir(tmp_path)
    if name_of(page) in OWN_PROCESS:
        command = [sys.executable, *OWN_PROCESS[name_of(page)], script]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | SETTINGS.get(name_of(page), {})
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=300, env=environment
        )
        assert result.returncode == 0, result.stderr
        output = result.stdout
    else:
        weft.reset_metrics()
        runpy.run_path(str(script))
        output = capsys.readouterr().out

    for (_, shown), printed in zip(examples, output.split(END_OF_BLOCK)[:-1], strict=True):
        # The pages show the CPU target's kernels and types.
        if shown is not None and not ON_GPU:
            is_same = doctest.OutputChecker().check_output
            assert is_same(stable_part(shown), stable_part(printed), doctest.ELLIPSIS), printed


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guide_opens_with_a_program(page):
    is_skipped, language, _ = FENCE.findall(page.read_text().partition("\n## ")[0])[0]
    assert language == "python" and not is_skipped


def test_the_graph_network_learns_as_in_eager(capsys):
    def accuracy(source):
        exec(source, {"__name__": "__main__"})
        return float(re.search(r"other nodes: (\S+)", capsys.readouterr().out)[1])

    source = (ROOT / "examples/graph_network.py").read_text()
    expected = accuracy(source.replace('"weft"', '"cpu"'))
    assert expected > 0.8
    assert accuracy(source) == pytest.approx(expected, abs=0.011)


def links_of(page):
    """The file and the anchor of each link within the project."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert set(DOCS.rglob("*.md")) <= {path for path, _ in links_of(ROOT / "README.md")}


@cpu_only
def test_the_script_draws_the_pictures(tmp_path):
    def labels(path, tag):
        return [node.text for node in ElementTree.parse(path).iterfind(f".//{{*}}{tag}")]

    runpy.run_path(str(ROOT / "tools/make_pictures.py"))["main"](tmp_path)
    kept = DOCS / "images"
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(kept))
    stale = "run tools/make_pictures.py"
    assert labels(tmp_path / "graph.svg", "text") == labels(kept / "graph.svg", "text"), stale
    spans = labels(tmp_path / "timeline.svg", "title")
    assert {"step 1", "step 2"} <= set(spans)
    assert spans.count("addmm+gelu") == 2


def is_ours(value):
    return getattr(value, "__module__", "").startswith("torch_weft")


def undocumented(names, heading):
    """What lacks a docstring, or is missing from its section of the API page."""
    page = (DOCS / "reference/api.md").read_text()
    section = page.partition(f"\n## `{heading}`\n")[2].partition("\n## ")[0]
    assert names and section
    faults = []

    def check(name, has_docstring):
        if not has_docstring:
            faults.append(f"{name} has no docstring")
        if not re.search(rf"`{name}[`(]", section):
            faults.append(f"{name} is not on the page")

    for name, value in names.items():
        # A dataclass or a named tuple with no docstring gets its signature for one.
        docstring = value.__doc__ or ""
        check(name, not callable(value) or (docstring and not re.match(r"\w+\(", docstring)))
        for kind in filter(is_ours, getattr(value, "__mro__", ())):
            for field in (name for name in inspect.get_annotations(kind) if name[0] != "_"):
                check(field, re.search(rf"\b{field}\b", docstring))
            for member, method in vars(kind).items():
                is_method = inspect.isfunction(method) or isinstance(method, property)
                if is_method and not member.startswith("_") and kind is value:
                    check(member, method.__doc__)
    return faults


def public_names(module):
    return {name: getattr(module, name) for name in module.__all__}


def test_wefts_names_are_documented():
    # The page describes these two under the attributes that hold them.
    rows = {"syncs": weft._metrics.Sync, "kernel_costs": weft._metrics.Cost}
    assert not undocumented(public_names(weft) | rows, "torch_weft")
    assert not undocumented(public_names(weft.spmd), "torch_weft.spmd")


def test_the_device_modules_names_are_documented():
    names = {
        name: value
        for name, value in vars(torch.weft).items()
        if not name.startswith("_") and getattr(value, "__module__", "") == torch.weft.__name__
    }
    assert not undocumented(names, "torch.weft")


def test_pytorch_xlas_names_are_documented():
    result = run_python(f"""
        import sys
        sys.path[:0] = {sys.path!r}
        from {__name__} import undocumented
        from torch_weft.xla._names import NAMES

        for suffix in filter(NAMES.get, NAMES):
            names = {{n: getattr(sys.modules["torch_xla" + suffix], n) for n in NAMES[suffix]}}
            assert not (faults := undocumented(names, "torch_xla")), faults
    """)
    assert result.returncode == 0, result.stderr
