import psutil
import tiny_transformers as tiny
import torch
import torch.distributed as dist
from accelerate import Accelerator, dispatch_model, infer_auto_device_map
from accelerate.utils import TorchDynamoPlugin, get_max_memory
from harness import cpu_only, sample


class Line(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight.t()


@tiny.own_state()
def serve_host_programs():
    (batch,) = Accelerator().prepare(torch.utils.data.DataLoader(torch.ones(2), batch_size=2))
    assert batch.device.type == "weft"
    assert (batch + torch.ones(2)).tolist() == [2, 2]


@tiny.own_state()
def keep_model_callable():
    model, x = Line(3, 2), sample(4, 3)
    expected = model(x)
    model = Accelerator().prepare(model)
    assert model.weight.device.type == "weft"
    torch.testing.assert_close(model(x), expected)
    torch.testing.assert_close(torch.compile(model, backend="weft", fullgraph=True)(x), expected)
    torch.testing.assert_close(torch.jit.script(model.cpu())(x), expected)


@tiny.own_state(
    LOCAL_RANK="0",
    RANK="0",
    WORLD_SIZE="1",
    MASTER_ADDR="127.0.0.1",
    MASTER_PORT="0",
    OMP_NUM_THREADS="1",
)
def join_ranks():
    try:
        model = Accelerator().prepare(torch.nn.Linear(3, 2))
        assert isinstance(model, torch.nn.parallel.DistributedDataParallel)
        assert model.module.weight.device.type == "weft"
    finally:
        dist.destroy_process_group()


def name_the_backend():
    assert TorchDynamoPlugin(backend="weft").to_kwargs()["backend"] == "inductor"


@cpu_only
def count_memory_once():
    budgets = get_max_memory()
    assert 0 < sum(budgets.values()) < 1.5 * psutil.virtual_memory().available
    assert 0 in budgets


def keep_dispatched_callable():
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 2)), torch.ones(3)
    expected = model(x)
    model = dispatch_model(model, infer_auto_device_map(model))
    assert model[0].weight.device.type == "weft"
    torch.testing.assert_close(model(x), expected)
