"""Models that torchao has quantised."""

import copy
import io

import pytest
import torch
import torch_weft as weft
from harness import counting, cpu_only

pytestmark = [cpu_only, pytest.mark.filterwarnings("ignore")]

CONFIGS = {
    "int8": lambda ao: ao.Int8WeightOnlyConfig(),
    "int4": lambda ao: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "dynamic int8": lambda ao: ao.Int8DynamicActivationInt8WeightConfig(),
    "dynamic int4": lambda ao: ao.Int8DynamicActivationIntxWeightConfig(
        torch.int4, ao.PerGroup(32)
    ),
    "float8": lambda ao: ao.Float8WeightOnlyConfig(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CONFIGS)
@torch.no_grad()
def test_a_layer_is_eagers_with_no_wait_and_no_float_weight(name, dtype):
    from torchao import quantization as ao

    layer = torch.nn.Sequential(torch.nn.Linear(1024, 1024)).to(dtype)
    ours = copy.deepcopy(layer).to("weft")
    for model in (layer, ours):
        ao.quantize_(model, CONFIGS[name](ao))
    for rows in (9, 1, 1):
        x = torch.randn(rows, 1024).to(dtype)
        with counting() as counts, weft.forbid_sync():
            torch.weft.reset_peak_memory_stats()
            y = ours(x.to("weft"))
        assert not counts.library_calls
        # In bfloat16, a result near zero is off by the rounding of the product behind it.
        torch.testing.assert_close(
            y.cpu(), layer(x), **({"rtol": 2**-6, "atol": 2**-7} if dtype == torch.bfloat16 else {})
        )
    assert torch.weft.max_memory_allocated() - torch.weft.memory_allocated() < 2**19

    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    file.seek(0)
    saved = torch.load(file, map_location="cpu")["0.weight"]
    assert torch.equal(saved.qdata.view(torch.uint8), layer[0].weight.qdata.view(torch.uint8))
