"""Run by test_xla.py in a process of its own, since the names stay for the life of a process."""

import collections
import io

import pytest
import torch
import torch_weft as weft
import torch_weft.xla
from harness import ON_GPU, assert_same, counting

# isort: split
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr
from torch_xla.distributed.parallel_loader import MpDeviceLoader


def test_a_training_loop_matches_eager():
    batches = [{"x": torch.randn(8, 4), "y": [torch.randn(8, 2)]} for _ in range(4)]

    def train(device, loader, step, log):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 2).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in loader:
            optimizer.zero_grad()
            loss = (model(batch["x"]) - batch["y"][0]).square().mean()
            loss.backward()
            log(loss)
            step(optimizer)

    expected, actual = [], []
    train("cpu", batches, lambda optimizer: optimizer.step(), expected.append)

    def main(index, sink):
        assert index == xr.global_ordinal() == xr.local_ordinal() == xr.world_size() - 1 == 0
        loader = MpDeviceLoader(batches, xm.xla_device())
        assert len(loader) == 4
        train(
            torch_xla.device(),
            loader,
            xm.optimizer_step,
            lambda loss: xm.add_step_closure(sink, (loss,)),
        )

    with counting() as counts:
        torch_xla.launch(main, args=(actual.append,))
    assert_same(actual, expected)
    assert counts.flushes == 4


def test_closures_run_after_the_step():
    seen = []
    xm.add_step_closure(seen.append, (1,))
    xm.add_step_closure(seen.append, (2,), run_async=True)
    assert not seen
    xm.mark_step()
    xm.wait_device_ops()
    assert seen == [1, 2]


def test_compile_and_step_flush_and_never_freeze_a_branch():
    @torch_xla.compile
    def choose(x):
        return x + 1 if x.sum() > 0 else x - 1

    assert [choose(torch.tensor(n).to("weft")).item() for n in (1, -1)] == [2, -2]
    x = torch.ones(3).to("weft")
    for region in (torch_xla.step, torch_xla.compile):
        with counting(), region():
            y = x * 2
            assert weft.metrics().flushes == 0
        assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "offend", [lambda x: x.sum().item(), lambda x: torch_xla.sync(), lambda x: xm.unlazy([x])]
)
def test_full_graph_and_forbidden_execution_raise(offend):
    x = torch.ones(3).to("weft") * 2
    for compiled in (
        torch_xla.compile(offend, full_graph=True),
        torch_xla.compile(full_graph=True)(offend),
    ):
        with pytest.raises(weft.UnexpectedSync):
            compiled(x)
    for _ in range(2):
        torch_xla._XLAC._set_allow_execution(False)
    with pytest.raises(RuntimeError):
        offend(x)
    torch_xla._XLAC._set_allow_execution(True)
    offend(x)
    assert x.tolist() == [2, 2, 2]


def test_random_state_is_a_number_that_restores_the_stream():
    torch_xla.manual_seed(5)
    assert xm.get_rng_state() == 5
    first = torch.rand(9, device="weft")
    state = xm.get_rng_state()
    second = torch.rand(9, device="weft")
    xm.set_rng_state(state)
    assert torch.equal(torch.rand(9, device="weft"), second)
    xm.set_rng_state(5)
    assert torch.equal(torch.rand(9, device="weft"), first)


def test_save_writes_host_tensors():
    Pair = collections.namedtuple("Pair", "a b")
    x, file = torch.ones(3, device="weft"), io.BytesIO()
    state = torch.nn.BatchNorm1d(2).to("weft").state_dict()
    xm.save({"state": state, "twice": [x, x], "step": 3}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["state"]["weight"].device.type == "cpu"
    assert loaded["state"]._metadata == state._metadata
    assert loaded["twice"][0] is loaded["twice"][1]
    (batch,) = MpDeviceLoader([Pair(torch.ones(1), "text")], "weft")
    assert (batch.a.device.type, batch.b) == ("weft", "text")


def test_metrics():
    x = torch.ones(11).to("weft")
    met.clear_all()
    assert met.metric_data("ExecuteTime") is None
    for _ in range(3):
        x.sort().values.cpu()
    assert met.metric_data("ExecuteTime")[0] == met.counter_value("aten::sort") == 3
    assert met.metric_data("CompileTime")[0] == 1
    assert "CachedCompile" in met.counter_names()
    assert "TransferFromDeviceTime" in met.metric_names()
    assert "a read" in met.metrics_report()


def test_initialize_cache(tmp_path):
    x = torch.ones(9).to("weft")
    xr.initialize_cache(tmp_path / "kernels")
    x.atan().cpu()
    xr.initialize_cache(str(tmp_path / "kernels"), readonly=True)
    x.erf().cpu()
    assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_other_names_say_what_to_use():
    with pytest.raises(
        AttributeError, match=r"xla_model\.get_memory_info; use torch\.weft\.memory"
    ):
        xm.get_memory_info  # noqa: B018
    with pytest.raises(ImportError, match=r"torch\.autocast"):
        import torch_xla.amp  # noqa: F401
    with pytest.raises(ImportError, match=r"torch\.profiler"):
        from torch_xla.debug import profiler  # noqa: F401


def test_libraries_that_look_for_xla_still_work():
    from transformers import BertConfig, BertModel

    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, vocab_size=9)  # noqa: C408
    model, ids = BertModel(BertConfig(**sizes)).eval(), torch.arange(6)[None]
    expected = model(ids).last_hidden_state
    assert_same(model.to("weft")(ids.to("weft")).last_hidden_state, expected)


def test_the_device_type_is_the_targets():
    assert xr.device_type() == ("CUDA" if ON_GPU else "CPU")
