from torch.export._patches import register_lstm_while_loop_decomposition

import torch
from torch import nn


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
