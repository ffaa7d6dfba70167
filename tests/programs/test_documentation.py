"""The examples in the manual run as they stand."""

import re
from pathlib import Path

import pytest
from harness import run_python

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["timing", "syncs", "xla", "data-dependent-sizes", "sparse"])
def test_a_pages_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    result = run_python("\n".join(blocks))
    assert result.returncode == 0, result.stderr


def test_the_graph_network_learns_as_in_eager():
    def accuracy(source):
        result = run_python(source)
        assert result.returncode == 0, result.stderr
        return float(re.search(r"other nodes: (\S+)", result.stdout)[1])

    source = (ROOT / "examples/graph_network.py").read_text()
    expected = accuracy(source.replace('"weft"', '"cpu"'))
    assert expected > 0.8
    assert accuracy(source) == pytest.approx(expected, abs=0.011)
