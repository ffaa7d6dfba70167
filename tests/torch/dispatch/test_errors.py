import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import EMULATED, ON_GPU, counting, cpu_only, from_device, run_python, sample


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + x.t(),
        lambda x: x @ x,
        lambda x: x.sum(2),
        lambda x: x.sum((0, 0)),
        lambda x: x.long().mean(),
        lambda x: x & x,
        lambda x: x.bool() - x.bool(),
        lambda x: x.long() // 0,
        lambda x: x.to(torch.int8).fill_(300),
        lambda x: torch.cat([x, x.t()]),
        lambda x: x[:0].amax(0),
        lambda x: x.gather(0, x),
        lambda x: F.layer_norm(x, (7,)),
        lambda x: F.conv1d(x[None], x[None]).sum(5),
        lambda x: F.conv2d(x[None, None], x.expand(2, 2, 3, 4)),
    ],
)
def test_what_shapes_and_types_show_is_raised_at_the_call(mistake):
    x = sample(3, 4)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        mistake(x)
    with pytest.raises(expected.type):
        mistake(x.to("weft"))


@pytest.mark.parametrize(
    "mixture", [torch.add, torch.mm, lambda a, b: torch.cat([a, b]), lambda a, b: b.add_(a)]
)
def test_a_host_tensor_among_device_ones_is_named(mixture):
    with pytest.raises(RuntimeError, match=r"same device.*on cpu"):
        mixture(torch.ones(3, 3, device="weft"), torch.ones(3, 3))


@cpu_only
def test_there_is_one_device():
    with pytest.raises(RuntimeError, match="no device weft:1"):
        torch.ones(3).to("weft:1")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x, i: x[i], IndexError, "index 99 is out of bounds for dimension 0 with size 4"),
        (lambda x, i: x[-i - 1], IndexError, "index -100 is out of bounds"),
        (lambda x, i: F.embedding(i, x)[0], IndexError, "index 99 .*index_select"),
        (lambda x, i: x.index_select(1, i)[0], RuntimeError, "index 99 .*index_select"),
        (lambda x, i: x.index_add_(0, i, x * 2), RuntimeError, "index 99 .*index_add"),
        (lambda x, i: x.scatter_(0, i[:, None], 5.0), RuntimeError, "index 99 .*scatter"),
        (lambda x, i: F.cross_entropy(x, i), IndexError, "Target 99 is out of bounds"),
        (lambda x, i: i % (i - 99), RuntimeError, "ZeroDivisionError"),
        (lambda x, i: x.scatter_reduce(0, i[:, None], x, "amax"), RuntimeError, "index 99"),
    ],
)
def test_what_only_data_shows_is_raised_once_at_the_next_wait(mistake, error, message):
    x = torch.ones(4, 3).to("weft")
    with counting():
        mistake(x, from_device([0, 1, 99, 2]))
        assert weft.metrics().flushes == 0
        with pytest.raises(error, match=message):
            weft.sync(wait=True)
    assert x.sum().item() == 12


def test_the_earliest_failure_is_the_one_raised():
    x = torch.ones(4, 4).to("weft")
    first, second = from_device([50]), from_device([60])
    shifted = second + 1
    (x @ x)[(x @ x)[0, :1].long() + first]
    x[shifted]
    with pytest.raises(IndexError, match="index 54"):
        weft.sync(wait=True)


@pytest.mark.parametrize(
    "mistake", [lambda x, i: F.embedding(i, x), lambda x, i: x.index_reduce(0, i, x[:1], "amax")]
)
def test_a_late_error_names_the_users_line(mistake):
    mistake(torch.ones(4, 3, device="weft"), from_device([9]))
    with pytest.raises(
        (IndexError, RuntimeError), match=f"test_errors.py:{mistake.__code__.co_firstlineno},"
    ):
        weft.sync(wait=True)


@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_bad_label_leaves_the_weights_as_they_were(good_steps):
    model = torch.nn.Linear(6, 4).to("weft")
    optimizer, x = torch.optim.Adam(model.parameters()), sample(5, 6).to("weft")

    def step(label):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), from_device([label] * 5))
        loss.backward()
        optimizer.step()
        return loss.item()

    for _ in range(good_steps):
        step(1)
    before = model.weight.cpu()
    with pytest.raises(IndexError, match="Target 4"):
        step(4)
    assert torch.equal(model.weight.cpu(), before)
    assert all(
        value.isfinite().all() for state in optimizer.state.values() for value in state.values()
    )
    assert step(1) > step(1)


@cpu_only
def test_running_out_of_memory_is_an_error_that_the_device_survives():
    x = torch.ones(1 << 20).to("weft")
    torch.weft.set_per_process_memory_fraction(0)
    try:
        y = x.exp()
        with pytest.raises(torch.OutOfMemoryError, match="limit of 0"):
            y.cpu()
    finally:
        torch.weft.set_per_process_memory_fraction(1)
    assert (x + 1).sum().item() == 2 << 20


def test_a_tensor_past_the_largest_size_is_refused():
    with pytest.raises(torch.OutOfMemoryError, match="256 GiB"):
        torch.empty(1 << 40, device="weft")


def test_a_signal_interrupts_a_wait():
    # A real GPU has launched all the products long before it has finished them.
    size, is_unfinished = (
        (8000, "not torch.weft.current_stream().query()")
        if ON_GPU and not EMULATED
        else (2000, 'weft.metrics().library_calls.get("aten::mm", 0) < 500')
    )
    result = run_python(f"""
        import os, signal, torch, torch_weft as weft
        x = torch.eye({size}).to("weft")
        for _ in range(500):
            x = x @ x
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            x.cpu()
        except KeyboardInterrupt:
            print({is_unfinished}, flush=True)
        os._exit(0)
    """)
    assert result.stdout == "True\n", result.stderr


@cpu_only
@pytest.mark.parametrize("ending", ["raise", "sys.exit(0)"])
def test_a_signal_ends_a_loop_that_reads_nothing(ending):
    # Its first flush alone would outlast the test.
    result = run_python(f"""
        import signal, sys, torch, torch_weft as weft
        x = y = torch.eye(2000).to("weft")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 2)
        try:
            while True:
                y = (y @ x).tanh()
        except KeyboardInterrupt:
            print(weft.metrics().kernels_launched < 500)
            {ending}
    """)
    assert result.stdout == "True\n", result.stderr
    assert (result.returncode == 0) == (ending != "raise")


@pytest.mark.parametrize("size", [4, 100])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x @ x.double(),
        lambda x: torch.bmm(x[None], x[None].long()),
        lambda x: torch.addmm(x[1:], x, x),
        lambda x: F.glu(x.int()),
        lambda x: F.avg_pool2d(x[None].int(), 2),
        lambda x: F.conv1d(x[None], x[None], dilation=0),
        lambda x: F.nll_loss(x, x[0].long() * 0, x[0].double()),
        lambda x: F.fractional_max_pool2d(x[None], 2, 2, _random_samples=x[:0, :2, None].mT),
        lambda x: x.renorm(2, 5, 1),
        lambda x: F.gelu(x, approximate="roughly"),
        lambda x: torch.searchsorted(x, x, sorter=x[1:].long()),
        lambda x: F.embedding_bag(x.flatten().long() * 0, x, torch.ones(1).to(x.device).long()),
        lambda x: x[:0].scatter(0, torch.zeros_like(x[:1]).long(), x),
    ],
)
def test_what_only_a_librarys_kernel_checks_is_raised_at_the_call_too(mistake, size):
    x = sample(size, size)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        mistake(x)
    with pytest.raises(expected.type):
        mistake(x.to("weft"))


@pytest.mark.parametrize("scatter", [torch.scatter, torch.scatter_add])
@pytest.mark.parametrize("sizes", [(2, 0), (0, 3)])
def test_an_empty_index_scatters_nothing(scatter, sizes):
    x = sample(2, 3).to("weft")
    assert torch.equal(scatter(x, 1, x.new_zeros(sizes, dtype=torch.long), x * 2), x)


@cpu_only
@pytest.mark.parametrize("size", [3, 300])
def test_a_librarys_warning_reaches_python(size):
    x = sample(size, size).to("weft")
    with pytest.warns(UserWarning, match="degrees of freedom"):
        x.cfloat().var(0, correction=size)
    with pytest.warns(UserWarning, match="degrees of freedom"):
        x.var(0, correction=size).cpu()
