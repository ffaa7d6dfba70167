"""The benchmark's workloads, at their usual sizes, against eager on the CPU."""

import importlib
import pathlib
import sys

import pytest
import torch
from harness import PRODUCTS, counting

sys.path.append(str(pathlib.Path(__file__).parents[3] / "benchmarks"))
WORKLOADS = importlib.import_module("workloads").WORKLOADS
benchmark = importlib.import_module("run")


def results_of(name, device, steps):
    torch.manual_seed(0)
    step = WORKLOADS[name][1](device, lambda function: function)
    return [benchmark.sample(step(i)) for i in range(steps)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [name for name, (group, _) in WORKLOADS.items() if group in ("model", "array")]
)
def test_matches_eager(name):
    # An optimizer's first step makes its state, and the third loss shows what the second did.
    steps = 3 if name.endswith("_train") else 2 if name == "minilm_ragged" else 1
    with counting() as counts:
        results = results_of(name, "weft", steps)
    assert benchmark.worst_error(results, results_of(name, "cpu", steps)) < benchmark.TOLERANCE
    assert counts.kernels_launched > 0
    assert set(counts.library_calls) <= PRODUCTS
