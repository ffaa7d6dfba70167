"""The rest of PyTorch works on the device."""

import io

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from harness import assert_same, run_python, sample
from torch import nn
from torch.utils.checkpoint import checkpoint


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.saved_tensors[0] ** 2


def double_backward(x):
    (slope,) = torch.autograd.grad(F.layer_norm(x.tanh(), (6,)).exp().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)


def hooks(x):
    y = Cube.apply(x)
    y.register_hook(lambda grad: grad.clamp(max=grad.mean().item()))
    y.sin().sum().backward()
    return x.grad


def transforms(x):
    def loss(row):
        return row.softmax(0).square().sum()

    x = x.detach()
    return (
        torch.func.vmap(torch.func.grad(loss))(x),
        torch.func.hessian(loss)(x[0]),
        torch.func.jvp(torch.sin, (x,), (x,)),
    )


def inference(x):
    with torch.inference_mode():
        return (x @ x.t()).relu_().sort().values.unique()


def autocast(x):
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        product = F.linear(x, x)
        results = product, F.mse_loss(product, product.t()), torch.cat([product, x[:, :5]])
    return results, torch.autograd.grad(results[2].sum(), x)


def scaler(x):
    optimizer, scaler = (
        torch.optim.SGD([x], 0.1),
        torch.amp.GradScaler(x.device.type, growth_interval=2),
    )
    for factor in (1, torch.inf, 1, 1):
        optimizer.zero_grad()
        scaler.scale((x * factor).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    return x, scaler.get_scale()


def fused_optimizer(x):
    optimizer = torch.optim.AdamW([x], fused=True)
    x.square().sum().backward()
    optimizer.step()
    return x


@pytest.mark.parametrize(
    "program", [double_backward, hooks, transforms, inference, autocast, scaler, fused_optimizer]
)
def test_matches_eager(program):
    x = sample(5, 6)
    ours, theirs = (program(x.to(device, copy=True).requires_grad_()) for device in ("weft", "cpu"))
    assert_same(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(reentrant):
    x = torch.ones(999, device="weft", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 300 < y.count_nonzero() < 700


def test_safetensors_and_loading_onto_the_device(tmp_path):
    state = {"w": torch.arange(6.0, device="weft").view(2, 3) * 2}
    safetensors.torch.save_file(state, tmp_path / "state")
    assert_same(state, safetensors.torch.load_file(tmp_path / "state"))
    blob = io.BytesIO()
    torch.save(state["w"].cpu(), blob)
    blob.seek(0)
    assert torch.equal(torch.load(blob, map_location="weft"), state["w"])


def test_a_checkpoint_loads_where_weft_is_not_imported(tmp_path):
    torch.save(
        nn.Linear(2, 2).to("weft").state_dict() | {"x": torch.ones(2, device="weft") * 3},
        tmp_path / "model",
    )
    result = run_python(
        "import torch; print(torch.load('model', map_location='cpu')['x'])", cwd=tmp_path
    )
    assert result.stdout == "tensor([3., 3.])\n", result.stderr


def test_data_loader_workers_and_pinning():
    total = torch.zeros((), device="weft") + 0
    total.item()
    for batch in torch.utils.data.DataLoader(torch.arange(20.0), 4, num_workers=2, pin_memory=True):
        total += batch.to("weft", non_blocking=True).sum()
        assert batch.is_pinned() and batch[1:].is_pinned() and not (batch + 1).is_pinned()
    assert total.item() == 190


def test_it_is_the_accelerator():
    assert torch.accelerator.current_accelerator().type == "weft"
    assert torch.device(0).type == torch.Stream().device.type == "weft"
    start, end = (torch.Event("weft", enable_timing=True) for _ in range(2))
    start.record()
    x = torch.ones(99, device="weft") * 2
    end.record()
    torch.accelerator.synchronize()
    assert start.elapsed_time(end) > 0 and x.sum().item() == 198


@pytest.mark.parametrize("export", [torch.Tensor.numpy, torch.from_dlpack])
def test_exports_say_to_copy_to_the_host(export):
    with pytest.raises((TypeError, BufferError), match=r"\.cpu\(\)"):
        export(torch.ones(3, device="weft"))


def test_importing_changes_no_result_on_the_cpu():
    program = """
        import torch
        {}
        torch.manual_seed(1)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 9, 3), torch.nn.Dropout())
        model(torch.randn(4, 3, 70, 70)).square().sum().backward()
        print(model[0].weight.grad.sum().item().hex())
    """
    plain, imported = (run_python(program.format(line)) for line in ("", "import torch_weft"))
    assert imported.stdout == plain.stdout != ""
