"""A fixed slice of PyTorch's own test data. `make conformance` runs all of it."""

import conformance
import pytest
import torch
import torch_weft as weft
from conformance_exceptions import RANDOM, TILED, UNINITIALISED
from harness import EMULATED, ON_GPU, ON_PJRT, counting, cpu_only

pytestmark = pytest.mark.filterwarnings("ignore")

#: Each group takes every n-th check, from its own start, so that the groups cover different ones.
SLICES = {
    "float32": slice(0, None, 4),
    "float64": slice(1, None, 12),
    "bfloat16": slice(2, None, 16),
    "float16": slice(3, None, 16),
    "int64": slice(2, None, 6),
    "bool": slice(3, None, 6),
    # A GPU has kernels of its own for these.
    "cuda_types": slice(0, 0 if ON_GPU else None, 2),
    "sparse": slice(0, None, 4),
    "errors": slice(0, None, 2),
    "modules": slice(0, None, 4),
    "optimizers": slice(0, None, 4),
}
# There, each sample costs a compile.
if ON_PJRT:
    SLICES = {
        "float32": slice(0, None, 16),
        "bfloat16": slice(2, None, 32),
        "int64": slice(2, None, 24),
        "sparse": slice(0, None, 24),
    }
# The emulator compiles each kernel three times.
if EMULATED:
    SLICES |= {
        group: slice(chosen.start, chosen.stop, 2 * chosen.step)
        for group, chosen in SLICES.items()
        if group != "float32"
    }
SAMPLES = 1 if ON_PJRT else 2 if EMULATED else 4
OPERATORS = {conformance.name_of(op): op for op in conformance.operators_for(torch.float32)}
CHECKS = [
    pytest.param(check, id=f"{group}-{name}")
    for group, chosen in SLICES.items()
    for name, check in list(conformance.checks_of(group, most_samples=SAMPLES).items())[chosen]
    if not conformance.is_excepted(name, group)
]


@pytest.mark.parametrize("check", CHECKS)
def test_matches_eager(check):
    check()


@cpu_only
@pytest.mark.parametrize("name", sorted(TILED))
def test_generated_tiles_match_eager(name):
    # Few of these samples ask for a norm whose gradient has a product.
    op, most_samples = OPERATORS[name], None if name.startswith("linalg.norm") else 8
    with counting() as usual:
        conformance.check_operator(op, torch.float32, most_samples)
    conformance.tally.clear()
    with conformance.judging_tiles(), counting() as counts:
        conformance.check_operator(op, torch.float32, most_samples)
    before, after = (conformance.count_products(c.library_calls) for c in (usual, counts))
    assert after < before
    if name.endswith(("cholesky", "cholesky_ex", "lu_solve")):
        # A solver waits for the product, so the plan that had it is gone by the end.
        assert any("mm" in cost.name for cost in weft.metrics().kernel_costs)
    else:
        assert conformance.tally["with tiles"] > 0


def samples_of(name, device):
    op = OPERATORS[name]
    samples = op.sample_inputs("cpu", torch.float32)
    return op, (conformance.arguments_on(device, op, sample) for sample in samples)


@pytest.mark.parametrize("name", sorted(RANDOM))
@pytest.mark.parametrize(("device", "module"), [("cpu", torch), ("weft", torch.weft)])
def test_what_is_exempt_as_random_draws(name, device, module):
    op, samples = samples_of(name, device)
    assert any(conformance.draws(op, arguments, module.get_rng_state) for arguments in samples)


@pytest.mark.parametrize("name", sorted(UNINITIALISED))
def test_what_is_exempt_as_uninitialised_is_so(name):
    """In deterministic mode, eager fills such memory with NaN."""
    op, samples = samples_of(name, "cpu")
    torch.use_deterministic_algorithms(True)
    try:
        results = [op(x, *args, **kwargs) for x, args, kwargs in samples]
    finally:
        torch.use_deterministic_algorithms(False)
    floats = torch.cat([t.flatten() for t in results if t.is_floating_point()])
    assert floats.numel() > 0
    assert floats.isnan().all()
