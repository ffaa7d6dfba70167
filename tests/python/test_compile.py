import copy

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, counting, sample
from torch import nn


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="weft", **options)


def assert_replays(function, make_inputs, calls=3, **options):
    """Compares results and inputs on several calls, of which the last dispatches no operator."""
    fast = compiled(function, **options)
    for call in range(calls):
        theirs, ours = (make_inputs(call, device) for device in ("cpu", "weft"))
        expected = function(*theirs)
        with counting() as counts:
            actual = fast(*ours)
        assert_same((actual, ours), (expected, theirs))
    assert (counts.ops_recorded, weft.metrics().replays) == (0, 1)


def seeded(*shapes):
    def make(call, device):
        torch.manual_seed(call)
        return [sample(*shape).to(device) for shape in shapes]

    return make


@pytest.mark.parametrize("optimizer_type", [torch.optim.Adam, torch.optim.SGD])
def test_training_replays_and_matches_eager(optimizer_type):
    layers = [
        nn.Conv2d(3, 24, 3, bias=False),
        nn.BatchNorm2d(24),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(24 * 64, 5),
    ]
    model = nn.Sequential(*layers).double()
    batches = [(sample(8, 3, 10, 10).double(), torch.randint(0, 5, (8,))) for _ in range(5)]

    def train(model, device, wrap):
        optimizer = optimizer_type(model.to(device).parameters(), 1e-3)
        loss_of, update = wrap(lambda x, y: F.cross_entropy(model(x), y)), wrap(optimizer.step)
        for x, y in batches:
            with counting() as counts:
                optimizer.zero_grad()
                loss_of(x.to(device), y.to(device)).backward()
                update()
        steps = [state.get("step") for state in optimizer.state.values()]
        return [model.state_dict(), steps], counts

    expected, _ = train(copy.deepcopy(model), "cpu", lambda f: f)
    actual, counts = train(model, "weft", compiled)
    assert_same(actual, expected, rtol=1e-5, atol=1e-6)
    # The one operator makes backward's first gradient.
    assert (counts.ops_recorded, counts.plans_built, weft.metrics().replays) == (1, 0, 3)


def test_attention_library_calls_and_checks_replay_behind_other_work():
    def function(q, k, index):
        return F.scaled_dot_product_attention(q, k, k, scale=0.3).sort().values[:, :, index] * 3

    fast = compiled(function)
    for scale in (1.0, 2.0):
        q, k, index = sample(1, 2, 40, 16), sample(1, 2, 50, 16), torch.tensor([3, 39])
        ours = [(q.to("weft") * scale).sort().values, k.to("weft")[:, index.to("weft") % 2] + 1]
        theirs = [(q * scale).sort().values, k[:, index % 2] + 1]
        assert_same(fast(*ours, index.to("weft")), function(*theirs, index))
    with pytest.raises(IndexError, match="index 40"):
        fast(*ours, (index + 1).to("weft")).cpu()


def test_new_sizes_need_no_new_graph_and_no_new_kernel():
    function = lambda x: (x.softmax(-1) * x.shape[0]).reshape(x.shape[0] * 2, -1)  # noqa: E731
    fast = compiled(function, dynamic=True)
    fast(sample(9, 40).to("weft")).cpu()
    with torch.compiler.set_stance("fail_on_recompile"), counting() as counts:
        for rows in (11, 12, 11, 77):
            x = sample(rows, 40)
            assert_same(fast(x.to("weft")), function(x))
    assert (counts.kernels_compiled, weft.metrics().replays) == (0, 4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"backend": "inductor", "mode": "reduce-overhead"},
        {"backend": "weft", "mode": "max-autotune"},
        {"backend": "weft", "options": {"epilogue_fusion": True}},
        {"dynamic": True},
    ],
    ids=str,
)
def test_settings_written_for_inductor_replay_on_weft(settings):
    def step(layer, x, scale):
        return (F.dropout(layer(x), 0.0).softmax(-1) * scale / x.shape[0]).sum(0)

    layer, fast = nn.Linear(6, 5), torch.compile(step, fullgraph=True, **settings)
    ours = copy.deepcopy(layer).to("weft")
    for rows, scale in [(4, 0.5), (7, 1.5), (9, 2.5), (9, 2.5)]:
        x = sample(rows, 6)
        with counting():
            (actual := fast(ours, x.to("weft"), scale))[0].backward()
        (expected := step(layer, x, scale))[0].backward()
        assert_same((actual, ours.weight.grad), (expected, layer.weight.grad))
    assert weft.metrics().replays == 2


def test_an_unknown_mode_is_refused():
    with pytest.raises(RuntimeError, match="fastest"):
        compiled(lambda x: x + 1, mode="fastest")(sample(3).to("weft"))


def test_only_graphs_on_the_host_go_to_inductor(monkeypatch):
    given = []
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx",
        lambda graph, *_, **__: given.append(graph) or graph,
    )
    fast = torch.compile(lambda x, device: x.to(device) + 1)
    assert fast(torch.ones(1), "weft").tolist() == [2]
    assert not given
    assert fast(torch.ones(1), "cpu").tolist() == [2]
    assert len(given) == 1


def test_a_branch_on_a_value_is_never_frozen():
    def branchy(x):
        return x * 2 if x.sum() > 0 else x - x.max().item()

    def conditional(x):
        return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x - 1, (x,))

    for function in (branchy, conditional):
        fast = compiled(function)
        for value in (1.0, -1.0, 2.0, -3.0):
            x = torch.full((5,), value)
            assert_same(fast(x.to("weft")), function(x))
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.TorchDynamoException):
        compiled(branchy, fullgraph=True)(x.to("weft"))


def test_a_graph_that_needs_values_runs_operator_by_operator_and_says_so():
    function = lambda x: torch.fft.rfft(x.add_(1)).real * 2  # noqa: E731
    fast = compiled(function)
    with counting():
        for call in range(2):
            theirs, ours = (seeded((8,))(call, device) for device in ("cpu", "weft"))
            assert_same((fast(*ours), ours), (function(*theirs), theirs))
    assert weft.metrics().replays == 0
    assert "aten::_fft_r2c has to run at once" in " ".join(str(weft.metrics()).split())


def test_writes_views_and_shared_storages():
    def function(x, y, z):
        x[1:].mul_(2)
        return x + y, z.t(), z, (z * 2)[1]

    def make(call, device):
        whole, z = seeded((12, 3), (2, 5))(call, device)
        return whole[:4], whole[2:6], z

    assert_replays(function, make)


def test_slices_at_new_offsets_stop_being_recorded():
    def make(call, device):
        (data,) = seeded((90, 8))(0, device)
        return [data[3 * call : 3 * call + 4], data]

    fast = compiled(lambda batch: batch.mul_(2).sum(1))
    for call in range(9):
        (theirs, their_data), (ours, our_data) = (make(call, device) for device in ("cpu", "weft"))
        with counting() as counts:
            actual = fast(ours)
        assert_same((actual, our_data), (theirs.mul_(2).sum(1), their_data))
    assert counts.ops_recorded == 0


def test_host_tensors_are_arguments_and_not_constants():
    def make(call, device):
        return [*seeded((6,))(call, device), torch.tensor(call + 2.0), torch.tensor(call)]

    def function(x, scale, count):
        count += 1
        return x * scale.sqrt() + count + torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device)

    assert_replays(function, make)


def test_replays_draw_what_the_plain_program_would():
    function = lambda x: F.dropout(x) + torch.rand_like(x)  # noqa: E731
    x, draws = torch.ones(50).to("weft"), []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        draws.append([each(x).cpu() for _ in range(3)])
    assert_same(*draws)
    assert not torch.equal(draws[1][1], draws[1][2])


def test_a_saved_tensor_that_is_changed_is_noticed():
    layer = nn.Linear(4, 4).to("weft")
    loss = compiled(layer)(torch.ones(2, 4, device="weft", requires_grad=True)).sum()
    with torch.no_grad():
        layer.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_host_programs_and_inference_mode():
    x = sample(5)
    assert_same(compiled(lambda x: x.sin() + 1)(x), x.sin() + 1)
    with torch.inference_mode():
        assert_replays(lambda x: (x.sin().t(), x[0]), seeded((3, 4)))


def test_a_transformer_trains():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    model, ids = (
        LlamaForCausalLM(LlamaConfig(vocab_size=50, **sizes)),
        torch.randint(0, 50, (2, 20)),
    )

    def gradients(forward, ids):
        model.zero_grad()
        forward(ids, labels=ids, use_cache=False).loss.backward()
        return [p.grad.to("cpu", copy=True) for p in model.parameters()]

    expected = gradients(model, ids)
    with counting():
        assert_same(gradients(compiled(model.to("weft")), ids.to("weft")), expected)
    assert weft.metrics().replays >= 2


def test_checkpointing_repeats_the_draws():
    def dropped(x):
        return torch.utils.checkpoint.checkpoint(
            lambda z: F.dropout(z, 0.5) * z, x, use_reentrant=False
        )

    x = torch.ones(200, device="weft", requires_grad=True)
    y = compiled(dropped)(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 200
    assert_same(x.grad, 2 * y.cpu())


def test_a_view_of_a_channels_last_convolution():
    def program(x, weight):
        return F.conv2d(x, weight).permute(0, 2, 3, 1).view(-1, 3)

    x, weight = sample(2, 4, 5, 5).to(memory_format=torch.channels_last), sample(3, 4, 1, 1)
    assert_same(compiled(program)(x.to("weft"), weight.to("weft")), program(x, weight))
