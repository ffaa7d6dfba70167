"""`torch.accelerator.Graph`, whose replays must do what the captured program would."""

import copy
import functools
import gc
import threading

import pytest
import tiny_transformers as tiny
import torch
import torch.nn.functional as F
import torch_weft as weft
import transformers
from harness import assert_same, counting, from_device
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(
    not hasattr(torch.accelerator, "Graph"), reason="PyTorch has no graphs yet"
)


def captured(function):
    graph = torch.accelerator.Graph()
    with graph:
        result = function()
    return graph, result


@pytest.mark.parametrize("layers", [1, 20])
def test_a_replay_records_and_plans_nothing(layers):
    model = nn.Sequential(*(m for _ in range(layers) for m in (nn.Linear(32, 32), nn.Tanh())))
    ours = copy.deepcopy(model).to("weft")
    x = torch.empty(24, 32, device="weft")
    with torch.no_grad():
        graph, y = captured(lambda: ours(x))
        for call in range(3):
            given = torch.randn(24, 32)
            with counting() as counts:
                x.copy_(given)
                graph.replay()
                assert_same(y, model(given))
            assert (counts.replays, counts.ops_recorded) == (1, 0)
            assert call < 2 or counts.plans_built == 0


def test_nothing_runs_until_a_replay():
    x = torch.zeros(5, device="weft")
    graph, _ = captured(lambda: x.add_(1))
    assert x.tolist() == [0] * 5
    with counting() as counts:
        for _ in range(300):
            graph.replay()
    assert x.tolist() == [300] * 5
    assert counts.plans_built <= 2


def test_tensors_that_shared_a_value_are_read_apart():
    a = torch.ones(3).to("weft")
    b = a.clone()
    graph, (difference, copied) = captured(lambda: (a - b, a.clone()))
    graph.replay()
    assert difference.tolist() == [0] * 3
    a.fill_(5)
    graph.replay()
    earlier = copied.clone()
    a.fill_(7)
    graph.replay()
    assert (difference.tolist(), copied.tolist(), earlier.tolist()) == ([6] * 3, [7] * 3, [5] * 3)


def test_what_it_makes_starts_afresh_and_what_it_reads_stays_alive():
    step = torch.tensor([1.0, 2.0]).to("weft")
    rows = torch.zeros(3, 2, device="weft")

    def program(step):
        total = torch.tensor([10.0, 20.0], device="weft").add_(step)
        rows[1] += total
        return total

    graph, total = captured(lambda step=step: program(step))
    del step
    gc.collect()
    graph.replay()
    graph.replay()
    assert total.tolist() == [11, 22]
    assert rows.tolist() == [[0, 0], [22, 44], [0, 0]]


def test_a_graph_lets_go_of_its_tensors():
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    graph, _ = captured(torch.randn(1 << 16).to("weft").exp)
    graph.replay()
    del _
    weft.sync(wait=True)
    assert torch.weft.memory_allocated() > before
    graph.reset()
    assert torch.weft.memory_allocated() == before


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_a_whole_training_step(kind):
    model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
    model[0].bias.requires_grad_(False)
    ours = copy.deepcopy(model).to("weft")
    # With the usual epsilon, a gradient near zero puts eager itself 2e-5 from the exact result.
    options = {"momentum": 0.9} if kind is torch.optim.SGD else {"capturable": True, "eps": 1e-4}
    our_optimizer = kind(ours.parameters(), lr=0.01, **options)
    options.pop("capturable", None)
    optimizer = kind(model.parameters(), lr=0.01, **options)

    def step(model, optimizer, x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    batches = [(torch.randn(12, 16), torch.randint(0, 4, (12,))) for _ in range(4)]
    x, y = (t.to("weft") for t in batches[0])
    assert_same(step(ours, our_optimizer, x, y), step(model, optimizer, *batches[0]))
    graph, loss = captured(lambda: step(ours, our_optimizer, x, y))
    for batch in batches[1:]:
        x.copy_(batch[0])
        y.copy_(batch[1])
        graph.replay()
        assert_same(loss, step(model, optimizer, *batch))
    assert_same(ours.state_dict(), model.state_dict())


def test_replays_draw_what_the_program_would():
    x = torch.ones(64).to("weft").requires_grad_()

    def program():
        y = checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0], torch.rand(5, device="weft")

    graph, results = captured(program)
    torch.manual_seed(3)
    expected = [[t.cpu() for t in program()] for _ in range(2)]
    torch.manual_seed(3)
    for each in expected:
        graph.replay()
        assert_same(results, each)
    assert not torch.equal(expected[0][0], expected[1][0])


def test_a_bad_index_is_raised_and_writes_nothing():
    table, index = torch.arange(4.0).to("weft"), torch.tensor([0]).to("weft")
    total = torch.zeros(1, device="weft")
    graph, _ = captured(lambda: total.add_(table[index]))
    index.copy_(torch.tensor([9]))
    with pytest.raises(IndexError, match="index 9"):
        graph.replay()
    index.copy_(from_device([8]))
    graph.replay()
    with pytest.raises(IndexError, match="index 8"):
        weft.sync(wait=True)
    index.copy_(from_device([3]))
    graph.replay()
    assert total.item() == 3


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: x.sum().item(), r"it needs a read \(item\)"),
        (lambda x: x[x > 0], "it needs a read of a size"),
        (lambda x: x.copy_(torch.ones(2).pin_memory()), "it copies from pinned memory"),
        (lambda x: x.normal_(generator=torch.Generator("weft")), "it has a generator of its own"),
        (lambda x: (torch.manual_seed(12345), x.normal_()), "it seeds the generator"),
        (lambda x: torch.accelerator.Graph().capture_begin(), "another capture has begun"),
    ],
)
def test_what_cannot_be_captured_is_refused_and_nothing_is_lost(program, reason):
    x = torch.tensor([1.0, 2.0]).to("weft")
    with pytest.raises(RuntimeError, match="cannot capture this work: " + reason):
        captured(lambda: program(x.mul_(2)))
    assert (x + 1).tolist() == [2, 3]


def test_calls_out_of_order_are_refused(tmp_path):
    graph = torch.accelerator.Graph()
    for method in (graph.replay, graph.capture_end, graph.pool):
        with pytest.raises(RuntimeError, match="needs"):
            method()
    x = torch.ones(2).to("weft")
    with graph:
        assert torch.accelerator.current_stream().is_capturing()
        x.exp_()
    with pytest.raises(RuntimeError, match="captured already"):
        graph.capture_begin()
    graph.debug_dump(str(tmp_path / "graph"))
    assert "Exp f32[2]" in (tmp_path / "graph").read_text()


def test_other_threads_go_on_during_a_capture():
    x, seen = torch.ones(2).to("weft"), []

    def program():
        y = x * 3
        other = threading.Thread(target=lambda: seen.append((x + 1).tolist()))
        other.start()
        other.join()
        return y

    graph, y = captured(program)
    graph.replay()
    assert (seen, y.tolist()) == ([[2, 2]], [3, 3])


def test_graphs_and_compiled_functions_may_be_captured_too():
    x = torch.zeros(2, device="weft")
    inner, _ = captured(lambda: x.add_(1))
    double = torch.compile(lambda x: x * 2, backend="weft")
    double(x)
    graph, y = captured(lambda: (inner.replay(), inner.replay(), double(x))[-1])
    graph.replay()
    graph.replay()
    assert y.tolist() == [8, 8]


def generated(model, device, **options):
    tokens = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 3]]).to(device)
    return model.to(device).generate(
        tokens,
        attention_mask=(tokens != 0).long(),
        max_new_tokens=8,
        min_new_tokens=8,
        pad_token_id=0,
        cache_implementation="static",
        **dict(return_dict_in_generate=True, output_logits=True, **options),
    )


@pytest.mark.parametrize(
    ("name", "settings", "options", "replays"),
    [
        ("llama", {}, {}, 6),
        ("gpt2", {}, {}, 6),
        ("llama", {}, {"disable_compile": True}, 0),
        ("llama", {}, {"num_beams": 2}, 0),
        # Its window's position is a number in Python.
        ("mistral", {"sliding_window": 6, "num_key_value_heads": 2}, {}, 0),
    ],
)
def test_generate_replays_where_that_is_right(name, settings, options, replays):
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(name, num_attention_heads=4, **sizes, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    expected = generated(model, "cpu", **options)
    with counting() as counts:
        actual = generated(model, "weft", **options)
    assert_same((actual.sequences, actual.logits), (expected.sequences, expected.logits))
    assert counts.replays == replays


def test_generate_runs_the_programs_hooks_for_each_token():
    model, calls = tiny.language_model(), []
    model.get_input_embeddings().register_forward_hook(lambda *_: calls.append(None))
    generated(model, "weft")
    assert len(calls) == 8


def test_generate_runs_the_programs_own_functions_for_each_token(monkeypatch):
    llama, calls = transformers.models.llama.modeling_llama, []
    rotate = llama.rotate_half
    counted = functools.wraps(rotate)(lambda x: (calls.append(None), rotate(x))[1])
    monkeypatch.setattr(llama, "rotate_half", counted)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    generated(llama.LlamaForCausalLM(llama.LlamaConfig(num_attention_heads=4, **sizes)), "weft")
    assert len(calls) == 2 * 8


def test_what_a_capture_makes_has_no_value_until_a_replay():
    x, kept = torch.ones(4, device="weft"), []
    with pytest.raises(RuntimeError, match="cannot capture"):
        captured(lambda: (kept.append(x * 2), x.sum().item()))
    graph, y = captured(lambda: x * 3)
    for tensor in (kept[0], y):
        for use in (torch.Tensor.cpu, torch.sin, torch.fft.fft):
            with pytest.raises(RuntimeError, match="has no value"):
                use(tensor)
    graph.replay()
    assert y.tolist() == [3] * 4
    assert kept[0].fill_(5).tolist() == [5] * 4


def test_a_replay_casts_weights_afresh_under_autocast():
    layer, x = nn.Linear(4, 4).to("weft"), torch.ones(1, 4, device="weft")
    with torch.autocast("weft"):
        before = layer(x)
        graph, y = captured(lambda: layer(x))
        assert_same(layer(x), before.cpu())
    with torch.no_grad():
        layer.weight.zero_()
    graph.replay()
    assert_same(y[0], layer.bias.cpu().bfloat16())


@pytest.mark.parametrize(
    "make", [torch.optim.Adafactor, functools.partial(torch.optim.Adagrad, lr_decay=0.5)]
)
def test_a_step_that_depends_on_the_hosts_count_is_refused(make):
    weight = torch.ones(3, 3, device="weft", requires_grad=True)
    weight.grad, optimizer = torch.ones_like(weight), make([weight])
    optimizer.step()
    with pytest.raises(RuntimeError, match="cannot capture"):
        captured(optimizer.step)
