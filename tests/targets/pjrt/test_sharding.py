"""Sharding by the compiler, over the devices of this process."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torch_weft as weft
from harness import assert_same, counting, from_device, run_python, sample
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch_weft.spmd import Mesh, mark_sharding, visualize

pytestmark = pytest.mark.skipif(torch.weft.device_count() < 4, reason="it needs four devices")


@pytest.fixture
def grid():
    return Mesh(range(4), (2, 2), ("data", "model"))


def held():
    weft.sync(wait=True)
    return torch.tensor([torch.weft.memory_allocated(device) for device in range(4)])


def test_placements_tell_what_the_compiler_chose(grid):
    x, w = sample(8, 6), sample(6, 4)
    y = (mark_sharding(x, grid, ("data", None)) @ mark_sharding(w, grid, (None, "model"))).relu()
    assert isinstance(y, DTensor) and not dist.is_initialized()
    assert y.placements == (Shard(0), Shard(1))
    assert y.T.placements == (Shard(1), Shard(0))
    assert y.sum(0).placements == (Replicate(), Shard(0))
    expected = (x @ w).relu()
    assert_same((y.full_tensor(), y.to_local().contiguous()), (expected, expected[:4, :2].clone()))
    assert "| 4:8 | rank 2 | rank 3 |" in visualize(y, file=io.StringIO())
    assert y.redistribute(placements=[Replicate(), Shard(0)]).placements == (Replicate(), Shard(0))


@pytest.mark.parametrize(
    "spec", [(("data", "model"), None), (("model", "data"), None), ("model", 0)]
)
@pytest.mark.parametrize("rows", [8, 5])
def test_any_order_of_axes_and_devices_and_any_shape(spec, rows):
    mesh, x = Mesh([3, 1, 0, 2], (2, 2), ("data", "model")), sample(rows, 6)
    sharded = mark_sharding(x, mesh, spec)
    weft.sync()
    assert_same(sharded.cumsum(0).full_tensor(), x.cumsum(0))
    assert sharded.to_local().shape[0] == (5 if rows == 5 else 2 if spec[1] is None else 4)


def test_host_operators_and_errors(grid):
    x = sample(8, 6)
    sharded = mark_sharding(x, grid, ("data", "model"))
    assert_same((sharded * 2).lgamma().add(sharded).full_tensor(), (x * 2).lgamma() + x)
    sharded.add_(sharded[from_device([8])])
    with pytest.raises(IndexError, match="index 8"):
        weft.sync(wait=True)
    assert_same(sharded.full_tensor(), x)


def test_a_parameter_keeps_its_identity_hooks_and_gradient(grid):
    layer, x, seen = nn.Linear(6, 4), sample(8, 6), []
    ours = copy.deepcopy(layer).to("weft")
    weight, earlier = ours.weight, ours.weight.detach()
    weight.register_hook(seen.append)
    ours(x.to("weft")).sum().backward()
    mark_sharding(ours, grid, {"weight": ("model", "data")})
    ours(x.to("weft")).sum().backward()
    torch.optim.SGD(ours.parameters(), 1).step()
    (layer(x).sum() * 2).backward()
    torch.optim.SGD(layer.parameters(), 1).step()
    assert ours.weight is weight and isinstance(weight, nn.Parameter) and len(seen) == 2
    assert_same((weight.full_tensor(), earlier), (layer.weight,) * 2)
    assert ours.double().weight.placements == (Shard(1), Shard(0))
    assert_same(ours.weight.full_tensor(), layer.double().weight, atol=1e-5, rtol=0)


def test_a_copy_of_a_pending_storage_stays_sharded(grid):
    x = sample(8, 6)
    copied = copy.deepcopy(mark_sharding(x, grid, ("data", "model")).full_tensor())
    assert (copied + mark_sharding(x * 0, grid, (None, None))).placements == (Shard(0), Shard(1))
    assert_same(copied, x)


def test_assigning_data_reaches_sharded_and_plain_parameters(grid):
    layer, x = nn.Linear(6, 4), sample(8, 6)
    ours = mark_sharding(copy.deepcopy(layer), grid, {"weight": ("model", None)})
    for model, batch in [(layer, x), (ours, mark_sharding(x, grid, ("data", None)))]:
        model(batch).sum().backward()
        for parameter in model.parameters():
            parameter.data = parameter.data - 0.5 * parameter.grad
    assert ours.weight.placements == (Replicate(), Shard(0))
    assert_same(ours.cpu()(x), layer(x))


def test_a_sharded_tensor_behaves_as_a_plain_one(grid):
    def program(x):
        with torch.inference_mode():
            column = x[:, 0].clone()
        whole, row = copy.deepcopy([x, x[0]])
        row.zero_()
        doubled = torch.add(x, x, out=x.new_empty(0))
        compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")(x)
        return column, whole, doubled, compiled, f"{x.amax():.2f}"

    x = sample(8, 6)
    assert_same(program(mark_sharding(x, grid, ("data", "model"))), program(x))


def test_a_tensor_can_go_to_other_devices():
    x, meshes = sample(4), [Mesh(ids, (2,)) for ids in ([0, 1], [3, 2])]
    bystander, first = x.to("weft") * 2, mark_sharding(x, meshes[0], (0,))
    weft.sync()
    assert_same(mark_sharding(first, meshes[1], (0,)) + bystander, x * 3)


def test_meshes_of_other_devices_do_not_mix():
    with pytest.raises(ValueError, match="different devices below"):
        Mesh([0, 99], (2,))
    left, right = (mark_sharding(sample(4), Mesh(ids, (2,)), (0,)) for ids in ([0, 1], [2, 3]))
    weft.sync(wait=True)
    with pytest.raises(ValueError, match="sharded over the same devices"):
        (left + right).cpu()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_checkpoints(grid, tmp_path):
    def layer():
        return mark_sharding(nn.Linear(6, 4), grid, {"weight": ("model", "data")})

    saved, loaded, resumed, plain = layer(), layer(), layer(), nn.Linear(6, 4)
    torch.save(saved.state_dict(), tmp_path / "whole.pt")
    for module in (loaded, plain):
        module.load_state_dict(torch.load(tmp_path / "whole.pt", map_location="cpu"))
    checkpoint.save(saved.state_dict(), checkpoint_id=tmp_path / "parts")
    checkpoint.load(resumed.state_dict(), checkpoint_id=tmp_path / "parts")
    for module in (saved, loaded, resumed, copy.deepcopy(saved)):
        assert module.weight.placements == (Shard(1), Shard(0))
        assert_same(module.weight.full_tensor(), plain.weight)


TENSOR_PARALLEL = {
    r".*(q|k|v|gate|up)_proj.weight": ("all", None),
    r".*(o|down)_proj.weight": (None, "all"),
}
FULLY_SHARDED = {r".*(proj|embed_tokens|lm_head).weight": ("all", None)}


@pytest.mark.parametrize(
    ("specs", "batch_spec"),
    [({}, ("all", None)), (TENSOR_PARALLEL, (None, None)), (FULLY_SHARDED, ("all", None))],
    ids=["data", "tensor", "fully sharded"],
)
def test_a_llama_trains_with_eagers_losses(specs, batch_spec):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_attention_heads=4, **sizes))
    mesh, before = Mesh(range(4), (4,), ("all",)), held()
    ours = mark_sharding(copy.deepcopy(model), mesh, specs)
    optimizers = [torch.optim.AdamW(each.parameters(), 0.01) for each in (model, ours)]

    def step(model, optimizer, ids):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    for number, ids in enumerate(torch.randint(64, (5, 8, 12))):
        with counting() as counts:
            loss = step(ours, optimizers[1], mark_sharding(ids, mesh, batch_spec))
        assert loss == pytest.approx(step(model, optimizers[0], ids), abs=1e-5)
        assert not counts.library_calls
        assert number < 3 or counts.kernels_compiled == 0, counts.compiles
    if specs is FULLY_SHARDED:
        weight = ours.lm_head.weight
        assert weight.placements == optimizers[1].state[weight]["exp_avg"].placements == (Shard(0),)
        # Three quarters of the weights are the weights' own quarter and Adam's two.
        share = (held() - before) / sum(p.nbytes for p in model.parameters())
        assert ((share > 0.75) & (share < 0.8)).all(), share


def test_pytorch_xlas_names():
    source = """
        import numpy as np, torch, torch_weft.xla
        import torch_xla, torch_xla.runtime as xr, torch_xla.distributed.spmd as xs

        xr.use_spmd()
        count = xr.global_runtime_device_count()
        mesh = xs.Mesh(np.arange(count), (count,), ("data",))
        x = torch.ones(8, 2).to(torch_xla.device())
        print(count, (xs.mark_sharding(x, mesh, ("data", None)) * 2).placements)
    """
    result = run_python(source, env=None)
    assert result.stdout == f"{torch.weft.device_count()} (Shard(dim=0),)\n", result.stderr
