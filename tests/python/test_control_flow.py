"""PyTorch's `scan`, `while_loop` and `cond`, each as one node of the graph."""

import contextlib

import pytest
import torch
import torch_weft as weft
from harness import ON_GPU, assert_same, counting, cpu_only, from_device, run_python, sample
from torch._higher_order_ops import scan, while_loop

# The public functions go through Dynamo, which is slow, so most tests call their operators.
ops = torch.ops.higher_order


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = torch.nn.Buffer(scale)

    def forward(self, x):
        return x * self.scale


def without_waits():
    return contextlib.nullcontext() if ON_GPU else weft.forbid_sync()


def compare(function, *inputs, waits=False):
    moved = [t.detach().to("weft").requires_grad_(t.requires_grad) for t in inputs]
    with contextlib.nullcontext() if waits else without_waits():
        actual = function(*moved)
    assert_same(actual, function(*inputs))


def with_gradient(function):
    def run(*inputs):
        result = function(*inputs)
        return result, [g.contiguous() for g in torch.autograd.grad(result.sum(), inputs)]

    return run


def recur(state, rows, weight):
    def step(state, row):
        state = (state @ weight + row).tanh()
        return state, state * 2

    last, all_states = scan(step, state, rows, reverse=True)
    return last + all_states


def choose(x, y):
    return torch.cond(x.sum() > 0, lambda x, y: x.sin() * y, lambda x, y: x - y, (x, y))


def grow(x):
    return while_loop(lambda x: x.abs().sum() < 100, lambda x: (x * 1.5 + x.sin(),), (x,))[0]


def test_a_scan_and_its_gradient():
    inputs = sample(2, 3), sample(5, 2, 3), sample(3, 3)
    compare(with_gradient(recur), *(t.requires_grad_() for t in inputs))


def test_a_branch_and_its_gradient():
    for sign in (1, -1):
        x = sign * sample(4).abs()
        compare(with_gradient(choose), x.requires_grad_(), sample(4).requires_grad_())


def test_a_while_loop_waits_only_to_count_its_trips_for_a_gradient():
    x = sample(4)
    compare(grow, x)
    moved = x.to("weft").requires_grad_()
    with counting() as counts:
        actual = with_gradient(grow)(moved)
    assert_same(actual, with_gradient(grow)(x.requires_grad_()))
    assert ON_GPU or counts.host_reads == 1


def test_all_three_in_a_compiled_function():
    def program(state, rows, weight):
        return grow(choose(recur(state, rows, weight), rows))

    inputs = sample(2, 3), sample(5, 2, 3), sample(3, 3)
    moved = [t.to("weft") for t in inputs]
    compiled = torch.compile(program, backend="weft", fullgraph=True)
    with counting() as counts, without_waits():
        actual = [compiled(*moved), compiled(*moved)]
    assert_same(actual, 2 * [program(*inputs)])
    assert ON_GPU or counts.replays == 2


def test_a_constant_in_a_compiled_branch():
    def program(x):
        def scaled(x):
            return x * torch.tensor([1.0, 2.0], device=x.device)

        return torch.cond(x.sum() > 0, scaled, lambda x: -x, (x,))

    x = sample(2).abs()
    moved = x.to("weft")
    with without_waits():
        actual = torch.compile(program, backend="weft", fullgraph=True)(moved)
    assert_same(actual, x * torch.tensor([1.0, 2.0]))


@pytest.mark.parametrize("start", [1, 27])
def test_a_branch_inside_a_loop_inside_a_scan(start):
    def step(n, count):
        (n,) = ops.cond(n % 2 == 0, lambda n: (n // 2,), lambda n: (3 * n + 1,), (n,))
        return n, count + 1

    def steps_to_one(total, n):
        _, count = ops.while_loop(lambda n, _: n != 1, step, (n, torch.zeros_like(n)), ())
        return total + count, count

    compare(lambda n: ops.scan(steps_to_one, [n[0] * 0], [n], ()), torch.arange(start, start + 4))


def test_values_that_are_swapped_repeated_or_passed_on():
    def step(a, b, c, row, fixed, number):
        return b, row, c, a, a, fixed * number, row.t()

    def program(a, b, rows):
        results = ops.scan(step, [a, b, a.t()], [rows.transpose(0, 2)], (b[1], 3))
        return [result.contiguous() for result in results], a, b, rows

    compare(program, sample(3, 3), sample(3, 3), sample(3, 3, 5))


def test_a_carried_buffer_is_written_without_harm_to_the_first():
    def write(i, buffer):
        return i + 1, buffer.index_put((i[None],), buffer.sum(0, keepdim=True))

    def program(i, buffer):
        return ops.while_loop(lambda i, _: i < 4, write, (i, buffer), ()), buffer

    compare(program, torch.tensor(0), sample(5, 3))


def test_library_calls_and_constants_in_a_body():
    def step(state, row):
        ordered = (state + row).sort().values
        return ordered * torch.tensor([1.0, 0.5, -1.0]).to(row.device), ordered

    compare(lambda x: ops.scan(step, [x[0]], [x], ()), sample(6, 3))


@cpu_only
def test_other_numbers_need_no_other_plan():
    x = sample(6, 3)
    for number in (2.5, 3.5):
        with counting() as counts:
            compare(lambda x, n=number: ops.scan(lambda s, r: (s * n + r,), [x[0]], [x], ()), x)
    assert counts.plans_built == 0


def test_a_scan_draws_what_its_steps_would():
    def step(state, row):
        return state + torch.rand_like(row), torch.randn_like(row)

    x = torch.zeros(4, 3, device="weft")
    torch.manual_seed(1)
    actual = ops.scan(step, [x[0]], [x], ()), torch.rand(2, device="weft")
    torch.manual_seed(1)
    state, drawn = x[0], []
    for row in x:
        state, noise = step(state, row)
        drawn.append(noise.cpu())
    assert_same(actual, ((state.cpu(), torch.stack(drawn)), torch.rand(2, device="weft").cpu()))


def test_each_trip_and_each_loop_draws_anew():
    def draw(i, seen):
        value = ops.cond(i >= 0, torch.rand_like, torch.zeros_like, (seen[:1],))
        return i + 1, torch.cat([value, seen[:-1]])

    start = (torch.tensor(0).to("weft"), torch.zeros(8, device="weft"))
    draws = [ops.while_loop(lambda i, _: i < 8, draw, start, ())[1] for _ in range(2)]
    assert torch.cat(draws).cpu().unique().numel() == 16


def test_a_bad_index_fails_only_where_it_is_reached():
    table, index = sample(4).to("weft"), from_device([1, 9, 2])
    look_up, skip = (lambda table, index: table[index]), (lambda table, _: table[:3] + 0)
    assert ops.cond(index[0] < 0, look_up, skip, (table, index)).tolist() == table[:3].tolist()

    before = table.cpu()
    with pytest.raises(IndexError, match="9"):
        ops.scan(lambda s, i, table: (s + table[i[None]],), [table[:1]], [index], (table,))
        table.add_(1)
        weft.sync(wait=True)
    assert_same(table, before)


@pytest.mark.parametrize(
    "step",
    [
        lambda state, row, _: (state + row.sum().item(),),
        lambda state, row, _: (torch.cat([state, row]),),
        lambda state, row, total: (state + total.add_(row),),
        lambda state, row, _: (state + row * torch.rand(()),),
    ],
    ids=["reads", "grows", "writes", "draws on the host"],
)
def test_the_host_follows_a_body_that_cannot_be_recorded(step):
    def program(x, total):
        torch.manual_seed(0)
        return ops.scan(step, [x[0]], [x], (total,)), total

    compare(program, sample(4, 3), sample(3), waits=True)


@cpu_only
def test_an_endless_loop_stops_at_an_interrupt_and_at_exit():
    result = run_python("""
        import signal, threading, torch, torch_weft as weft
        x = torch.ones(2, device="weft") + 0

        def step(least):
            weft.sync(wait=True)
            loop = torch.ops.higher_order.while_loop
            (y,) = loop(lambda x: x.sum() > least, lambda x: (x.abs(),), (x,), ())
            x.add_(1)
            weft.sync()
            return y

        step(9).cpu()
        y = step(0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            y.cpu()
        except KeyboardInterrupt:
            pass
        try:
            weft.sync(wait=True)
        except RuntimeError as error:
            print(error, x.tolist())
        y = step(0)
    """)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "weft: a while loop was interrupted before it ended [2.0, 2.0]\n"


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_branch_has_its_effects_on_the_host_only_if_it_is_taken(sign, is_nested):
    def run(device):
        def counted(x):
            count.add_(1)
            return x + torch.rand(3).to(device)

        def branch(x):
            return ops.cond(x.sum() > 0, counted, lambda x: x - 1, (x,))

        torch.manual_seed(0)
        count, x = torch.zeros(1), torch.full((3,), sign).to(device)
        y = ops.cond(x.sum() != 0, branch, branch, (x,)) if is_nested else branch(x)
        return y.cpu(), count, torch.rand(1)

    with torch.inference_mode():
        torch.testing.assert_close(run("weft"), run("cpu"))


def test_recording_a_branch_changes_nothing_that_threads_share():
    module = torch.fx.symbolic_trace(Scaled(torch.tensor([1.0, 2.0]).to("weft")))
    constant, seen = module.scale, []
    forward = module.forward
    module.forward = lambda x: (seen.append(module.scale), forward(x))[1]
    x = torch.ones(2, device="weft")
    with without_waits(), torch.inference_mode():
        y = ops.cond(x.sum() > 0, module, module, (x,))
    assert y.tolist() == [1, 2]
    assert seen and all(each is constant for each in seen)
