"""Traced and scripted models, which must not depend on the device that they were made on."""

import copy
import io

import pytest
import torch
from harness import ALWAYS_CALLED, assert_same, counting, sample
from torch import nn
from torch.onnx._internal.torchscript_exporter.utils import _model_to_graph

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Exporting a model"
)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Recurrent(nn.Module):
    """Its state comes from the input, so that a trace names no device."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        state = x.tanh() if isinstance(self.layer, nn.RNNCellBase) else x[:1].tanh()
        has_cell = isinstance(self.layer, nn.LSTM | nn.LSTMCell)
        result = self.layer(x, (state, state * 2) if has_cell else state)
        return result if isinstance(result, torch.Tensor) else result[0]


class Branching(nn.Module):
    def forward(self, x):
        return x.sin() if x.abs().sum() > 0 and x.max().item() < 99 else x


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))


MODELS = {
    "conv2d": (convolutional, (3, 9, 9)),
    "conv1d": (lambda: nn.Sequential(nn.Conv1d(4, 4, 2, groups=2), nn.MaxPool1d(2)), (4, 9)),
    "same": (lambda: nn.Conv3d(2, 3, 3, padding="same", bias=False), (2, 4, 4, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(3, 2, 3, stride=2), (3, 4, 4)),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 8), (5, 8)),
    "branching": (Branching, (4,)),
    **{k.__name__: (lambda k=k: Recurrent(k(4, 4)), (2, 4)) for k in (nn.LSTM, nn.GRU)},
    **{
        k.__name__: (lambda k=k: Recurrent(k(4, 4)), (4,))
        for k in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)
    },
}


def reloaded(module, device):
    blob = io.BytesIO()
    torch.jit.save(module, blob)
    blob.seek(0)
    return torch.jit.load(blob, map_location=device)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("source", "target"), [("weft", "weft"), ("weft", "cpu"), ("cpu", "weft")])
def test_a_trace_follows_its_input_on_any_device(name, source, target):
    make, sizes = MODELS[name]
    model = make().eval()
    traced = torch.jit.trace(copy.deepcopy(model).to(source), sample(2, *sizes).to(source))
    loaded = reloaded(traced, target)

    def run(module, x):
        y = module(x.requires_grad_())
        return y, torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])

    x = sample(3, *sizes)
    assert_same(run(loaded, x.to(target, copy=True)), run(model, x), **CLOSE)


@pytest.mark.parametrize(
    "prepare", [lambda module: module, torch.jit.freeze, torch.jit.optimize_for_inference]
)
@pytest.mark.parametrize("scripts", [False, True])
@torch.no_grad()
def test_optimized_programs_use_generated_convolutions(prepare, scripts):
    model, x = convolutional().eval(), sample(4, 3, 24, 24)
    ours = copy.deepcopy(model).to("weft")
    example = sample(1, 3, 9, 9).to("weft")
    module = prepare(torch.jit.script(ours) if scripts else torch.jit.trace(ours, example))
    # The executor rewrites a graph once it has profiled it, and compares its constants.
    with counting() as counts:
        results = [module(x.to("weft")) for _ in range(3)]
    assert_same(results, [model(x)] * 3, **CLOSE)
    assert set(counts.library_calls) <= {*ALWAYS_CALLED, "aten::equal"}


@pytest.mark.parametrize("name", ["conv2d", "conv1d", "transposed", "LSTM", "GRU"])
def test_the_legacy_onnx_graph_is_the_cpus(name):
    make, sizes = MODELS[name]
    model, x = make().eval(), sample(2, *sizes)

    def operators(device):
        graph, _, _ = _model_to_graph(model.to(device), (x.to(device),))
        return [node.kind() for node in graph.nodes()]

    assert operators("weft") == operators("cpu")
