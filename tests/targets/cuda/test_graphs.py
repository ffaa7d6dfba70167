"""Plans that repeat are replayed as CUDA graphs, with the matrix products in them."""

import copy
import ctypes

import pytest
import torch
import torch_weft as weft
from harness import EMULATED, assert_same, check, counting, from_device, sample, whole_numbers
from torch import nn
from torch_weft import _C

#: By then every operand that moves has been found, and what is left of a plan is its graphs.
STEPS = 20


def replays_of(step):
    """Takes many steps. Returns the graph launches and the captured calls of the best one."""
    counts = []
    for number in range(STEPS):
        before = _C.target_counts()["graph_launches"], _C.target_counts()["captured_calls"]
        step(number)
        weft.sync(wait=True)
        counts.append(
            (
                _C.target_counts()["graph_launches"] - before[0],
                _C.target_counts()["captured_calls"] - before[1],
            )
        )
    return max(counts, key=lambda pair: (pair[1], pair[0]))


def test_a_repeated_plan_is_a_graph_that_follows_new_inputs_and_scalars():
    def relax(x, rate):
        for _ in range(3):
            x = (x - x.mean(0) * rate).softmax(1)
        return x

    launches = []
    for step in range(4):
        before = _C.target_counts()["graph_launches"]
        check(relax, sample(520, 24), 0.25 * (step + 1))
        launches.append(_C.target_counts()["graph_launches"] - before)
    assert launches == [0, 1, 1, 1]


def test_the_kernels_between_convolutions_are_graphs():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
    images = sample(4, 3, 12, 12)

    def train(device):
        own = copy.deepcopy(model).to(device)
        optimizer = torch.optim.SGD(own.parameters(), 0.01)
        for _ in range(4):
            optimizer.zero_grad()
            own(images.to(device)).square().mean().backward()
            optimizer.step()
        return own.state_dict()

    before = _C.target_counts()["graph_launches"]
    assert_same(train("weft"), train("cpu"))
    assert _C.target_counts()["graph_launches"] - before >= 2


def test_a_training_step_with_its_products_is_one_graph():
    theirs = nn.Sequential(nn.Linear(12, 20), nn.GELU(), nn.Linear(20, 5)).double()
    ours = copy.deepcopy(theirs).to("weft")
    optimizers = [torch.optim.Adam(model.parameters()) for model in (ours, theirs)]
    # A capture needs the program to wait. After the step's own flush, that would be a race.
    optimizers[0].register_step_post_hook(lambda *_: weft.sync(wait=True))
    losses = [], []

    def step(_):
        x = sample(7, 12, dtype=torch.float64)
        for model, optimizer, kept in zip((ours, theirs), optimizers, losses, strict=True):
            optimizer.zero_grad()
            loss = model(x.to(model[0].weight.device)).square().mean()
            loss.backward()
            kept.append(loss.detach())
            optimizer.step()

    with counting() as counts:
        assert replays_of(step) == (1, 5)
    assert counts.library_calls == {"aten::addmm": 2 * STEPS, "aten::mm": 3 * STEPS}
    assert_same((ours.state_dict(), losses[0]), (theirs.state_dict(), losses[1]))


def replays_of_product(product, operands_at):
    """All operands and results stay alive, so that no address comes twice."""
    kept = []

    def step(number):
        theirs, ours = operands_at(number)
        kept.append((product(number, *ours), product(number, *theirs), ours))

    replays = replays_of(step)
    for actual, expected, _ in kept:
        assert_same(actual, expected)
    return replays


def fresh(*shapes, dtype=torch.float32):
    def operands_at(_):
        theirs = [whole_numbers(*shape, dtype=dtype) for shape in shapes]
        return theirs, [t.to("weft") for t in theirs]

    return operands_at


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_small_operands_and_results_may_move(dtype):
    def product(_, c, a, b):
        return torch.baddbmm(c[1:], a.mT, b[:, 1:], alpha=2)

    assert replays_of_product(product, fresh((4, 5, 7), (3, 3, 5), (3, 4, 7), dtype=dtype)) == (
        1,
        1,
    )


def test_a_large_operand_may_not_move():
    weight = whole_numbers(1024, 600)
    resident = weight.to("weft")

    def operands_at(number):
        x = whole_numbers(2, 1024)
        if number < STEPS - 2:
            return (x, weight), (x.to("weft"), resident)
        return (x, -weight), (x.to("weft"), (-weight).to("weft"))

    assert replays_of_product(lambda _, x, w: x @ w, operands_at) == (1, 1)
    assert replays_of_product(lambda _, x, w: x @ w, fresh((3, 1024), (1024, 600))) == (0, 0)


@pytest.mark.parametrize(
    "product",
    [
        lambda late, a, b: torch.addmm(a, a, b, beta=3 if late else 2),
        lambda late, a, b: torch.addmm(a, a, b.t() if late else b),
        lambda late, a, b: torch.addmm(a, b if late else a, b),
        lambda late, a, b: torch.addmm(a[int(late)], a, b),
    ],
    ids=["number", "strides", "operand", "offset"],
)
def test_a_capture_does_not_serve_another_call_of_the_same_plan(product):
    def in_turn(number, a, b):
        return product(number >= STEPS // 2, a, b)

    assert replays_of_product(in_turn, fresh((6, 6), (6, 6))) == (1, 1)


def test_a_change_of_settings_or_a_release_of_memory_ends_a_capture(request):
    x = whole_numbers(9, 9).to("weft")

    def captures(_=None):
        before = _C.target_counts()["captured_calls"]
        (x @ x).cpu()
        return _C.target_counts()["captured_calls"] - before

    def release():
        torch.empty(2**24, device="cuda")
        torch.weft.empty_cache()

    def allow_tf32():
        request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
        torch.backends.cuda.matmul.allow_tf32 = True

    for change in (release, allow_tf32):
        assert replays_of(captures)[1] == 1
        change()
        assert captures() == 0


def test_a_product_that_needs_memory_of_its_own_stays_a_call():
    assert replays_of_product(lambda _, a, b: a[:, ::2] @ b, fresh((5, 8), (4, 3))) == (0, 0)


@pytest.mark.skipif(not EMULATED, reason="only the emulator fails to order")
def test_a_capture_that_fails_costs_nothing_but_speed(monkeypatch):
    monkeypatch.setenv("WEFT_EMULATED_CAPTURE_FAILURE", "1")
    assert replays_of_product(lambda _, a, b: a @ b, fresh((5, 11), (11, 3))) == (0, 0)


def after_an_empty_wait(x):
    x + 1
    weft.sync(wait=True)
    return x @ x


def with_lazy_sizes(x):
    with weft.lazy_sizes():
        return x[x[:, 0] < 9] @ x


@pytest.mark.parametrize("product", [lambda x: x @ x, after_an_empty_wait, with_lazy_sizes])
def test_nothing_is_captured_unless_the_program_waits(product):
    x, before = whole_numbers(10, 10).to("weft"), _C.target_counts()["captured_calls"]
    for _ in range(STEPS):
        result = product(x)
        while not torch.weft.current_stream().query():
            pass
    assert _C.target_counts()["captured_calls"] == before
    assert_same(result, x.cpu() @ x.cpu())


def test_a_bad_index_spares_the_weights_and_the_context_even_in_a_graph():
    table = nn.Embedding(10, 600).to("weft")
    optimizer = torch.optim.SGD(table.parameters(), 0.1)

    def step(last):
        optimizer.zero_grad()
        rows = (table.weight - table.weight.mean(0)).softmax(1).softmax(0).softmax(1)
        rows[from_device([1, 2, 3, 4, last])].log().sum().backward()
        optimizer.step()
        weft.sync(wait=True)

    for _ in range(3):
        step(5)
    weights, before = table.weight.detach().cpu(), _C.target_counts()["graph_launches"]
    with pytest.raises(IndexError, match=r"index -12 .*test_graphs\.py"):
        step(-12)
    assert _C.target_counts()["graph_launches"] > before
    assert torch.equal(table.weight.detach().cpu(), weights)
    step(5)
    assert not torch.equal(table.weight.detach().cpu(), weights)


@pytest.mark.skipif(not EMULATED, reason="only the emulator counts")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_products_and_attention_do_not_wait_for_a_check(dtype):
    """Reading a check's flag waits for the GPU, so a call that cannot fail must not ask for it."""
    table = whole_numbers(8, 16, dtype=dtype).to("weft").requires_grad_()
    ids = torch.arange(8.0).to("weft")

    def step():
        rows = table[(ids * 1).long()]
        heads = (rows @ table.t()).view(1, 1, 8, 8)
        attended = nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return torch.autograd.grad(attended[:, :, (ids * 1).long()].sum(), table)

    downloads = ctypes.CDLL("libcuda.so.1").count_downloads
    weft.sync(wait=True)
    before, kept = downloads(), step()
    weft.sync(wait=True)
    assert downloads() - before == 1
    assert kept[0].cpu().isfinite().all()
