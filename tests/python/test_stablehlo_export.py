"""IREE runs what `weft.export` writes, with eager's results."""

import dataclasses
import json
import re

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, sample
from torch import nn
from torch._higher_order_ops import scan

FOR_THIS_MACHINE = ["--iree-llvmcpu-target-cpu=generic"]
#: These two have no 64-bit floats, and on some GPUs no 64-bit integers.
FOR_GPUS = {
    "metal-spirv": ["--iree-metal-compile-to-metallib=false"],
    "vulkan-spirv": [],
}


def compiled(exported, backend="llvm-cpu", flags=FOR_THIS_MACHINE):
    from iree.compiler.tools import compile_str

    return compile_str(
        exported.text, target_backends=[backend], input_type="stablehlo", extra_args=flags
    )


def run_in_iree(exported, *inputs):
    import iree.runtime

    module = iree.runtime.load_vm_flatbuffer(compiled(exported), driver="local-sync")
    results = module.main(*(tensor.numpy() for tensor in (*exported.weights, *inputs)))
    return [
        torch.tensor(r.to_host()) for r in (results if isinstance(results, tuple) else [results])
    ]


def language_model():
    from tiny_transformers import language_model

    model = language_model().eval()
    model.forward = lambda ids, forward=model.forward: forward(ids, use_cache=False).logits
    return model, lambda: torch.randint(18, (2, 5))


def network():
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)).eval(), lambda: sample(2, 3, 8, 8)


@pytest.mark.parametrize("make", [language_model, network])
def test_iree_runs_a_model_on_other_inputs(make):
    model, example = make()
    with counting() as counts:
        exported = weft.export(model, example())
    assert counts.kernels_launched == 0
    other = example()
    torch.testing.assert_close(run_in_iree(exported, other), [model(other).detach()])


@pytest.mark.parametrize("backend", FOR_GPUS)
@pytest.mark.parametrize("make", [language_model, network])
def test_iree_compiles_a_model_for_a_gpu(make, backend):
    model, example = make()
    assert backend.encode() in compiled(weft.export(model, example()), backend, FOR_GPUS[backend])


def test_iree_runs_indexing_sorts_and_loops():
    def function(x, given):
        rows = given["rows"]
        last, stack = scan(lambda h, row: ((h + row).tanh(), h * given["scale"]), x[0].clone(), x)
        picked = x.gather(1, rows).cumsum(1), x.index_add(0, rows[:, 0], x)
        return last, stack, *picked, x.topk(2).indices, F.pad(x, (1, 2))[::2] + torch.ones(7).to(x)

    x, rows = sample(3, 4), torch.randint(3, (3, 2))
    exported = weft.export(function, x, {"rows": rows, "scale": 3})
    assert_same(
        run_in_iree(exported, x, rows),
        [t.contiguous() for t in function(x, {"rows": rows, "scale": 3})],
    )


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = None, nn.Linear(4, 4)
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4.0, device=x.device).exp()
        return self.layer(x) + self.table

    def count(self, x):
        self.total = self.total + x
        return self.total


def test_a_model_is_left_as_it_was():
    host, x = Stateful(), sample(4)
    assert sorted(weft.export(host.forward, x).names) == ["layer.bias", "layer.weight"]
    expected, model = host(x), host.to("weft")
    model.table = None
    weft.export(lambda x: model(x), x)
    with pytest.raises(RuntimeError, match="assigns to the buffer or parameter 'total'"):
        weft.export(model.count, x)
    assert_same((model(x.to("weft")), model.total), (expected, torch.ones(4)))


def test_nothing_is_frozen_unnoticed():
    with pytest.raises(RuntimeError, match="draws random numbers on the host"):
        weft.export(lambda x: x * torch.rand(()), sample(4))
    pair = dataclasses.make_dataclass("Pair", ["first", "second"])
    for function, given in [
        (lambda p: p.first, pair(sample(4), 1)),
        (lambda x: pair(x, x), sample(4)),
    ]:
        with pytest.raises(TypeError, match="cannot see into a Pair"):
            weft.export(function, given)


def test_saving(tmp_path):
    from safetensors import safe_open

    model, mask = network()[0].to("weft").bfloat16(), sample(5, dtype=torch.bool).to("weft")
    model.register_forward_hook(lambda module, inputs, output: output * mask)
    exported = weft.export(model, sample(2, 3, 8, 8, dtype=torch.bfloat16))
    exported.save(tmp_path / "new")
    assert (tmp_path / "new/module.mlir").read_text() == exported.text
    with safe_open(tmp_path / "new/weights.safetensors", "pt") as file:
        order = json.loads(file.metadata()["order"])
        assert_same([file.get_tensor(name) for name in order], exported.weights)
        assert_same(file.get_tensor("5.weight"), model[5].weight.detach().cpu())
        assert_same(file.get_tensor(order[-1]), mask.cpu())


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"it needs a read \(bool\)"),
        (lambda x: x[x > 0], "it needs"),
        (lambda x: x.lgamma(), "aten::lgamma runs only in PyTorch's own kernel"),
        (lambda x: x.median(), "aten::median has to run at once"),
        (lambda x: F.dropout(x), "it draws random numbers"),
        (lambda x: x.add_(1), "it writes to a tensor that it has not made"),
    ],
)
def test_what_cannot_be_exported_names_its_line(function, reason):
    x = sample(4).to("weft")
    kept, place = x.cpu(), re.escape(f"{__file__}:{function.__code__.co_firstlineno}")
    with pytest.raises(RuntimeError, match=f"weft cannot export {place}, because {reason}"):
        weft.export(function, x)
    assert_same(x + 1, kept + 1)
