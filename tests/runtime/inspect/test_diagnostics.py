import json
import pickle
import time
from xml.etree import ElementTree

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import counting, cpu_only, run_python
from torch.utils.benchmark import Timer


def ready(*sizes):
    return torch.randn(sizes).to("weft")


@cpu_only
def test_kernels_and_library_calls_are_named_and_timed():
    x, w = ready(40, 50), ready(50, 60)
    with counting() as counts:
        kept = [(x @ w).relu(), (x.exp() + 1).sum(), x.sort()]  # noqa: F841
    metrics = weft.metrics()
    assert {cost[:2] for cost in metrics.kernel_costs} == {("mm+relu", 1), ("exp+add+sum", 1)}
    assert [cost[:2] for cost in metrics.library_costs] == [("aten::sort", 1)]
    costs = [cost.seconds for cost in metrics.kernel_costs + metrics.library_costs]
    assert min(costs) > 0
    assert sum(costs) <= counts.execute_seconds
    assert pickle.loads(pickle.dumps(metrics)).kernel_costs == metrics.kernel_costs


def test_the_report_fits_a_screen_and_gives_advice():
    x = ready(9)
    with counting():
        for name in ("sin", "cos", "exp", "tanh", "erf", "lgamma", "i0", "erfinv", "erfc", "sinc"):
            for _ in range(2):
                if getattr(x, name)().sum() > 0:
                    x = x * 1
    lines = str(weft.metrics()).splitlines()
    assert len(lines) <= 24
    text = " ".join(" ".join(lines).split())
    assert "test_diagnostics.py" in text
    assert "a read (bool)" in text
    assert "torch.where decides on the device" in text
    assert "aten::" in text


def test_the_report_notices_a_timing_of_recording_alone():
    with counting():
        kept = ready(9) * 2  # noqa: F841
        assert "Nothing has run yet" in str(weft.metrics())


def test_a_file_name_stays_text_in_the_report():
    x = ready(1)
    with counting():
        eval(compile("x.item()", "a\n\x1b[2J\udcff.py", "eval"), {"x": x})
    assert r"a\n\x1b[2J\udcff.py:1: a read (item)" in str(weft.metrics())


def test_each_compile_says_what_differs():
    result = run_python("""
        import torch, torch_weft as weft
        def last(function, *sizes, **options):
            x = torch.ones(sizes, **options).to("weft")
            weft.reset_metrics()
            function(x).cpu()
            print(*weft.metrics().compiles, sep=" / ")
        last(lambda x: x.exp() * 2, 9, 40)
        last(lambda x: x.exp() * 2, 9, 50)
        last(lambda x: x.exp() * 2, 9, 50, dtype=torch.float64)
        last(lambda x: x.tanh() * 2, 9, 50)
        last(lambda x: x[:, :20].exp() * 2, 9, 50)
        last(lambda x: x[:, :60:3].exp() * 2, 9, 80)
    """)
    first, size, dtype, other, sliced, strided = result.stdout.splitlines()
    assert first.count("at <string>:6: it is the first") == 2
    assert size.endswith("operator 1 (exp) has f32[9, 50] where the nearest plan has f32[9, 40]")
    assert "compiling a kernel for exp+mul" in dtype
    assert "f64 in place of f32" in dtype
    assert "(tanh) stands where the nearest plan has exp" in other
    assert "1 fewer Exp, 1 more Tanh" in other
    assert "2 outer and 0 inner loops" in sliced
    assert "a Load with any stride along loop 1 in place of stride 1" in strided


@pytest.mark.parametrize("level", range(4))
def test_debug_levels(level, monkeypatch):
    monkeypatch.setenv("WEFT_DEBUG", str(level))
    result = run_python("import torch, torch_weft; torch.ones(9, device='weft').exp().cpu()")
    assert ("compiling a kernel for" in result.stderr) == (level >= 1)
    assert ("for a read (copy to the host) at <string>:1" in result.stderr) == (level >= 2)
    assert ("= Exp f32" in result.stderr) == (level >= 3)


@cpu_only
def test_explain_shows_one_tensors_work_and_runs_nothing(capsys, tmp_path):
    x, w = ready(40, 50), ready(50, 60)
    with counting():
        unrelated = x.sin()
        y = F.softmax((x @ w).tanh(), -1).sort().values
        explanation = weft.explain(y, svg=tmp_path / "y.svg")
        assert weft.metrics().flushes == weft.metrics().kernels_compiled == 0
    text = capsys.readouterr().out
    assert text == str(explanation)
    for part in ("= Contract", "tiled kernel mm", "_softmax", "library call sort", "= Tanh f32 v"):
        assert part in text
    assert "Sin" not in text
    assert (tmp_path / "y.svg").read_text() == explanation._repr_svg_()
    drawing = ElementTree.fromstring(explanation.svg)
    labels = [element.text for element in drawing.iterfind(".//{*}text")]
    assert labels.count("input") == 2
    assert "sort" in labels
    assert any("i0 < arg0" in element.text for element in drawing.iterfind(".//{*}title"))
    torch.testing.assert_close(unrelated.cpu(), x.cpu().sin())


def test_explain_with_nothing_pending_and_with_bad_arguments(capsys):
    ElementTree.fromstring(weft.explain(ready(3)).svg)
    assert "Nothing is pending" in capsys.readouterr().out
    with pytest.raises(ValueError, match="on cpu"):
        weft.explain(torch.ones(1))
    with pytest.raises(TypeError, match="takes tensors"):
        weft.explain([ready(3)])


def test_a_long_drawing_is_cut(capsys):
    x = ready(9)
    for _ in range(450):
        x = x.sort().values
    assert "51 earlier parts are left out" in weft.explain(x).svg


def test_benchmark_computes_every_run_and_keeps_the_users_metrics():
    x = ready(100)
    with counting() as counts:
        timing = weft.benchmark(
            lambda: (time.sleep(0.002), x.exp().erf().log1p()), runs=7, warmup=2
        )
    assert counts.kernels_launched == 9
    assert (timing.runs, timing.flushes, timing.compile_seconds) == (7, 1, 0)
    assert timing.seconds >= 0.002
    assert 0 < timing.trace_seconds < timing.seconds
    assert 0 < timing.execute_seconds < timing.seconds
    assert set(timing.spread) == {name for name in vars(timing) if "seconds" in name} - {
        "first_seconds"
    }
    assert all(word in str(timing) for word in ("total", "trace", "compile", "execute", "wait"))
    with pytest.raises(ValueError, match="runs >= 1"):
        weft.benchmark(print, runs=0)
    with pytest.raises(TypeError, match="takes a function"):
        weft.benchmark(x)


@pytest.mark.parametrize(
    "statement", ["x.exp()", "y = x.exp()", "y = x * 2\ny.exp(); del y  # done"]
)
def test_pytorchs_timer_runs_each_statement(statement):
    timer = Timer(statement, globals={"x": ready(100)})
    timer.timeit(1)
    with counting() as counts:
        timer.timeit(20)
    assert counts.kernels_launched == 22


def test_pytorchs_timer_runs_a_host_statement_as_often_as_ever():
    runs = []
    Timer("runs.append(1)", globals={"runs": runs}).timeit(20)
    assert len(runs) == 22


def test_events_time_the_work_between_them():
    x = ready(300, 300)
    start, end = (torch.Event("weft", enable_timing=True) for _ in range(2))
    with counting() as counts:
        start.record()
        kept = x @ x @ x  # noqa: F841
        end.record()
    assert start.elapsed_time(end) >= 1e3 * (counts.execute_seconds + counts.compile_seconds) > 0


@pytest.mark.parametrize("activities", [None, [torch.profiler.ProfilerActivity.CPU]])
def test_the_profiler_shows_recording_compiles_and_kernels(activities, tmp_path):
    x = ready(33, 7)
    novel = torch.atan if activities else torch.log10
    with torch.profiler.profile(activities=activities) as profile:
        kept = novel(x).expm1().cos().sort()  # noqa: F841
    x.tan().cpu()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {event["name"]: event["tid"] for event in events if event.get("ph") == "X"}
    kernel = f"{novel.__name__}+expm1+cos"
    executor = threads[f"weft::kernel {kernel}"]
    assert threads[f"weft::compile {kernel}"] == threads["weft::call aten::sort"] == executor
    assert threads["aten::expm1"] != executor
    assert "weft::kernel tan" not in threads


def test_the_profiler_can_be_scheduled():
    x, counts = ready(9), []

    def count(profile):
        counts.extend(e.count for e in profile.key_averages() if e.key == "weft::kernel exp")

    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=count) as profile:
        for _ in range(8):
            x.exp().cpu()
            profile.step()
    assert counts == [2, 2]
