import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export._patches import register_lstm_while_loop_decomposition


def register_backend():
    torch.compiler.reset()
    double = torch.compile(lambda x: x * 2, backend="weft")
    assert double(torch.ones(2, device="weft")).tolist() == [2, 2]


def compile_with_weft():
    torch.compiler.reset()
    assert torch.compile(lambda x: x * 2 + 1)(torch.ones(2, device="weft")).tolist() == [3, 3]


def decompose():
    cell = nn.GRUCell(2, 2).to("weft")
    program = torch.export.export(cell, (torch.ones(3, 2, device="weft"),)).run_decompositions()
    assert not any("cell" in str(node.target) for node in program.graph.nodes)


def prefer_decompositions():
    layer, x = nn.LSTM(2, 2).to("weft"), torch.ones(3, 2, 2, device="weft")
    torch.ops.aten.lstm.input._dispatch_cache.clear()
    try:
        with register_lstm_while_loop_decomposition():
            torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    finally:
        torch.ops.aten.lstm.input._dispatch_cache.clear()


def keep_memory_format():
    x = torch.ones(2, 4, 5, 5, device="weft").to(memory_format=torch.channels_last)
    weight = torch.ones(3, 4, 1, 1, device="weft")
    FakeTensorMode.cache_clear()
    with FakeTensorMode() as mode:
        traced = F.conv2d(mode.from_tensor(x), mode.from_tensor(weight))
    assert traced.stride() == F.conv2d(x, weight).stride()
