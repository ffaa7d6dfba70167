"""The device holds none of `torch.ao`'s quantized tensors, and says what to use instead."""

import io

import pytest
import torch
from harness import assert_same, cpu_only, sample
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def quantized():
    return torch.quantize_per_tensor(torch.ones(2, 2), 0.1, 0, torch.qint8)


def by_channel(x):
    return torch.quantize_per_channel(x, x[0], x[0].long(), 0, torch.qint8)


def loaded(_):
    blob = io.BytesIO()
    torch.save(quantized(), blob)
    blob.seek(0)
    return torch.load(blob, map_location="weft")


def static_model():
    return nn.Sequential(torch.ao.nn.quantized.Quantize(0.1, 0, torch.quint8))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: torch.quantize_per_tensor_dynamic(x, torch.qint8, False),
        by_channel,
        lambda x: quantized().to("weft"),
        lambda x: by_channel(x.cpu()).to("weft"),
        lambda x: torch.empty(2, dtype=torch.qint8, device="weft"),
        loaded,
        lambda x: static_model().to("weft")(x),
    ],
)
def test_each_way_in_names_torchao(program):
    with pytest.raises(NotImplementedError, match="torchao"):
        program(torch.ones(2, 2, device="weft"))


@cpu_only
@pytest.mark.parametrize("kind", [nn.Linear, nn.LSTM])
def test_dynamic_quantization_keeps_its_weights_on_the_host(kind):
    model, x = torch.ao.quantization.quantize_dynamic(nn.Sequential(kind(4, 4))), sample(2, 3, 4)
    expected = model(x)
    assert_same(model.to("weft")(x.to("weft")), expected)
