"""Run by test_xla.py in a process of its own, since the names stay for the life of a process."""

import collections
import copy
import io
import json
import types

import pytest
import torch
import torch_weft as weft
import torch_weft.xla
from harness import ON_GPU, assert_same, counting
from torch import nn

# isort: split
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.debug.profiler as xp
import torch_xla.runtime as xr
import torch_xla.utils.serialization as xser
import torch_xla.utils.utils as xu
from torch_xla.amp import GradScaler, autocast, syncfree
from torch_xla.distributed.fsdp import checkpoint_module
from torch_xla.distributed.parallel_loader import MpDeviceLoader, ParallelLoader
from torch_xla.experimental.custom_kernel import flash_attention
from torch_xla.experimental.fori_loop import fori_loop
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers
from torch_xla.test import test_utils


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def test_xla_is_another_name_for_the_device():
    x = torch.ones(2, device="xla")
    assert x.device == torch.device("xla:0") == torch.device("xla", 0) == torch_xla.device()
    assert x.to("xla") is x and x.is_xla and xm.is_xla_tensor(x) and not x.cpu().is_xla
    assert (x.device.type == "xla", x.device.type != "xla", x.device.type) == (True, False, "weft")
    assert x.cpu().device.type != "xla"
    # PyTorch must not take its own paths for XLA, on which a copy's views would come apart.
    whole, part = copy.deepcopy([x, x[:1]])
    part.zero_()
    assert whole.tolist() == [0, 1]
    with torch.device("xla"), torch.autocast("xla", torch.bfloat16):
        assert (torch.eye(2) @ x.diag()).dtype == torch.bfloat16
    torch.save(x.cpu(), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), map_location="xla").device == x.device
    with pytest.raises(RuntimeError, match="xlarge"):
        torch.device("xlarge")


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
    assert "Metric: ExecuteTime\n  TotalSamples: 3\n" in met.metrics_report()
    assert "ExecuteTime" not in met.short_metrics_report(metric_names=["CompileTime"])


def test_initialize_cache(tmp_path):
    x = torch.ones(9).to("weft")
    xr.initialize_cache(tmp_path / "kernels")
    x.atan().cpu()
    xr.initialize_cache(str(tmp_path / "kernels"), readonly=True)
    x.erf().cpu()
    assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_other_names_say_what_to_use_when_they_are_used():
    import torch_xla.core.xla_builder as xb
    from torch_xla.experimental.custom_kernel import make_kernel_from_pallas
    from torch_xla.experimental.plugins import DevicePlugin

    class Plugin(DevicePlugin):
        pass

    for use, advice in [
        (make_kernel_from_pallas, "from_pallas; write the kernel with PyTorch"),
        (xb.Op.scalar, r"Op\.scalar; write the operator"),
        (Plugin, "WEFT_PJRT_PLUGIN"),
    ]:
        with pytest.raises(NotImplementedError, match=advice):
            use()
    with pytest.raises(AttributeError, match=r"torch_weft\.explain"):
        torch_xla._XLAC._get_xla_tensors_hlo([])


def test_loaders_move_what_a_batch_holds_and_count_it(capsys):
    batch = types.SimpleNamespace(x=torch.ones(2), names={"a"})
    loader = ParallelLoader(xu.SampleGenerator(batch, 3), xm.get_xla_supported_devices(1))
    batches, tracker = loader.per_device_loader(torch_xla.device()), xm.RateTracker()
    assert len(batches) == 3
    for moved in batches:
        assert moved.x.is_xla and moved.names == {"a"} and batch.x.is_cpu
        tracker.add(2)
    assert tracker.rate() > tracker.global_rate() > 0
    assert tracker.rate() == pytest.approx(tracker.rate() / 0.4)
    test_utils.print_training_update("xla:0", 7, 0.5, 1, 2, epoch=3)
    assert "Epoch=3 Step=7 Loss=0.50000" in capsys.readouterr().out
    with pytest.raises(KeyError, match="'y'"):
        next(iter(MpDeviceLoader([{"y": batch.x}], "xla", input_sharding={"x": None})))


def test_serialization_comes_back_on_the_host(tmp_path):
    state = nn.Linear(2, 2).to("xla").state_dict()
    xser.save(state, path := str(tmp_path / "state"))
    torch.testing.assert_close(xser.load(path), {name: t.cpu() for name, t in state.items()})


def test_eager_mode_runs_each_operator_outside_compile():
    x = torch.ones(3).to("xla")
    for function, flushes in [(lambda: x * 2 + 1, 2), (torch_xla.compile(lambda: x * 2 + 1), 1)]:
        with counting() as counts, torch_xla.experimental.eager_mode_context(True):
            y = function()
        assert (counts.flushes, y.tolist()) == (flushes, [3, 3, 3])
    assert not weft._C.has_debug_modes()


def test_openxla_is_wefts_backend():
    compiled, x = torch.compile(lambda x: x.sin() + 1, backend="openxla"), torch.randn(3)
    weft.reset_metrics()
    for _ in range(4):
        assert_same(compiled(x.to("xla")), x.sin() + 1)
    assert weft.metrics().replays > 0


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9}), ("SGD", {"momentum": 0.9, "dampening": 0.5}), ("AdamW", {})],
)
def test_a_step_with_infinite_gradients_changes_nothing_and_does_not_wait(name, options):
    plain = nn.Parameter(torch.randn(5))
    ours = nn.Parameter(plain.detach().to("xla"))
    reference = getattr(torch.optim, name)([plain], 0.1, **options)
    optimizer, scaler = getattr(syncfree, name)([ours], 0.1, **options), GradScaler(4.0, 8, 0.5, 2)
    for step, factor in enumerate([torch.inf, 1, torch.inf, 2, 3]):
        # With dampening, the host has to know which step is the first.
        with torch_xla.compile(full_graph=step > 1 or "dampening" not in options):
            optimizer.zero_grad()
            scaler.scale((ours.square() * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        if factor < torch.inf:
            plain.grad = 2 * factor * plain.detach()
            reference.step()
    assert_same(ours, plain)
    assert scaler.get_scale() == 8


def test_autocast():
    with autocast(torch_xla.device()):
        assert nn.Linear(2, 2).to("xla")(torch.ones(2, device="xla")).dtype == torch.bfloat16


def test_a_profile_has_the_programs_regions(tmp_path):
    xp.start_server(9012)
    with pytest.raises(ValueError, match="only the calling process"):
        xp.trace_detached("localhost:1", tmp_path)
    xp.start_trace(tmp_path / "a")
    with xp.StepTrace("step", step_num=1), xp.Trace("inner"):
        xp.trace_me("call")(torch.ones)(2, device="xla")
    xp.stop_trace()
    xp.trace_detached("localhost:9012", tmp_path / "b", duration_ms=0)
    with xp.Trace("later"):
        pass
    torch_xla.sync()
    for folder, names in [("a", {"step", "inner", "call"}), ("b", {"later"})]:
        (file,) = (tmp_path / folder).iterdir()
        assert names <= {event["name"] for event in json.loads(file.read_text())["traceEvents"]}


@pytest.mark.filterwarnings("error:scan records each row")
def test_scan_layers_is_one_loop_with_eagers_gradients():
    plain, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(60))), torch.randn(2, 4)
    ours = copy.deepcopy(plain).to("xla")
    with counting() as counts:
        (y := scan_layers(ours, x.to("xla"))).sum().backward()
    (expected := plain(x)).sum().backward()
    assert_same((y, gradients(ours)), (expected, gradients(plain)))
    assert ON_GPU or counts.ops_recorded < 3 * len(plain)
    with pytest.raises(ValueError, match="layer 1"):
        scan_layers([nn.Linear(2, 2), nn.Linear(2, 3)], x)


def test_what_scan_cannot_trace_is_recorded_by_rows():
    seen = []

    def step(carry, x):
        seen.append(x["a"].item())
        carry += x["a"]
        return carry, (carry, None)

    start = torch.zeros((), device="xla")
    with pytest.warns(UserWarning, match="each row"):
        total, (sums, nothing) = scan(step, start, {"a": torch.arange(1.0, 4, device="xla")})
    assert (total, sums.tolist(), nothing, seen, start) == (6, [1, 3, 6], None, [1, 2, 3], 0)


def test_fori_loop():
    assert fori_loop(2, 7, lambda x: x * 2, torch.ones(1, device="xla"))[1].item() == 32


@pytest.mark.parametrize("is_masked", [False, True])
def test_flash_attention(is_masked):
    q, k, v, bias = torch.randn(4, 2, 2, 6, 6)
    segments = torch.tensor([[0, 0, 0, 1, 1, 1], [0] * 6]) * is_masked
    allowed = (segments[:, None, :, None] == segments[:, None, None]).tril()
    scores = ((q @ k.mT + bias * is_masked) * 0.5).masked_fill(~allowed, -torch.inf)
    tensors = {"q": q, "k": k, "v": v}
    if is_masked:
        tensors |= {"q_segment_ids": segments, "kv_segment_ids": segments, "ab": bias}
    actual = flash_attention(
        **xm.send_cpu_data_to_device(tensors, "xla"), causal=True, sm_scale=0.5
    )
    torch.testing.assert_close(actual.cpu(), scores.softmax(-1) @ v)


def test_checkpoint_module_recomputes():
    plain, x, calls = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3), []
    ours = copy.deepcopy(checkpoint_module(copy.deepcopy(plain))).to("xla")
    ours[1].register_forward_hook(lambda *_: calls.append(1))
    ours(x.to("xla")).sum().backward()
    plain(x).sum().backward()
    assert_same(gradients(ours), gradients(plain))
    assert len(calls) == 2


def test_stablehlo(tmp_path):
    from torch_xla.stablehlo import exported_program_to_stablehlo

    x = torch.randn(2, 3).to("xla")
    weft.reset_metrics()
    y = x.tanh() * 2
    assert "stablehlo.tanh" in xm.get_stablehlo([y])
    assert "stablehlo.tanh" in xm.get_stablehlo() and weft.metrics().flushes == 0
    assert_same(y, x.cpu().tanh() * 2)
    with pytest.raises(RuntimeError, match=r"use torch_weft\.export"):
        xm.get_stablehlo([x.lgamma()])
    model = nn.Linear(3, 4)
    program = exported_program_to_stablehlo(torch.export.export(model, (x.cpu(),)))
    assert "stablehlo.dot_general" in program.get_stablehlo_text()
    assert_same(program(x.cpu()), model(x.cpu()).detach())
    program.save(tmp_path)
    assert (tmp_path / "module.mlir").read_text() == program.get_stablehlo_text()


def test_libraries_that_look_for_xla_still_work():
    from transformers import BertConfig, BertModel

    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, vocab_size=9)  # noqa: C408
    model, ids = BertModel(BertConfig(**sizes)).eval(), torch.arange(6)[None]
    expected = model(ids).last_hidden_state
    assert_same(model.to("weft")(ids.to("weft")).last_hidden_state, expected)


def test_the_device_type_is_the_targets():
    assert xr.device_type() == ("CUDA" if ON_GPU else "CPU")
