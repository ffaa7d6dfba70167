"""The device's own code that PyTorch traces through must leave symbolic sizes free."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, sample
from torch import nn


def attention(_, x):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    square = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).triu()
    masks = square, square.t(), x[:, None, None, :, 0]
    return [F.scaled_dot_product_attention(heads, heads, heads, mask) for mask in masks]


def call(layer, x):
    return layer(x)


def step(cell, x):
    return cell(x.sum(1))


BATCH, BOTH = [0], [0, 1]
#: On the CPU too, a recurrent layer and `max_pool1d` fix the length.
PROGRAMS = {
    "attention": (None, attention, BOTH),
    "convolution": (nn.Conv1d(8, 4, 2), lambda f, x: f(x.mT), BOTH),
    "max_pool1d": (nn.MaxPool1d(2), call, BATCH),
    "encoder": (nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), call, BOTH),
    "LSTM": (nn.LSTM(8, 4, batch_first=True), call, BATCH),
    "GRU": (nn.GRU(8, 4, batch_first=True), call, BATCH),
    "LSTMCell": (nn.LSTMCell(8, 4), step, BOTH),
    "GRUCell": (nn.GRUCell(8, 4), step, BOTH),
}


class Program(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_exported_program_takes_other_sizes(name, mode):
    layer, function, free = PROGRAMS[name]
    model, x = Program(layer, function).eval(), sample(5, 6 if 1 in free else 3, 8)
    ours, example = copy.deepcopy(model).to("weft"), sample(2, 3, 8).to("weft")
    with mode():
        sizes = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        program = torch.export.export(ours, (example,), dynamic_shapes=(sizes,))
        assert_same(program.module()(x.to("weft")), model(x), rtol=1e-4, atol=1e-4)
