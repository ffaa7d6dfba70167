"""What a failure that comes late leaves behind."""

import contextlib
import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import fuzz
import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, cpu_only, from_device, in_cpu_order, run_python, sample

LOST = "index 7 .*this tensor has no value"


def bad_lookup():
    return torch.ones(4, device="weft")[from_device([7])]


def raise_it():
    with pytest.raises(IndexError, match="index 7"):
        weft.sync(wait=True)


def test_writes_before_a_failure_take_effect_and_later_ones_do_not():
    x = torch.ones(4).to("weft")
    x += 1
    bad_lookup()
    x += 10
    weft.sync()
    x += 100
    x.copy_(torch.zeros(4))
    raise_it()
    assert x.tolist() == [2] * 4


@pytest.mark.parametrize("between", [lambda: None, weft.sync], ids=["one flush", "many"])
def test_a_value_that_was_never_computed_raises_whenever_it_is_used(between):
    x = torch.ones(1).to("weft")
    picked = bad_lookup()
    between()
    x += 1
    between()
    fresh = [torch.zeros(1, device="weft"), torch.zeros(1).to("weft")]
    between()
    lost = [picked, picked * 2, x * 2, x.clone(), *(total.add_(picked) for total in fresh)]
    raise_it()
    for tensor in lost:
        for use in (torch.Tensor.item, repr, torch.clone, torch.sin, torch.unique, x.add_):
            with pytest.raises(IndexError, match=LOST):
                use(tensor)
    assert (x.item(), picked.fill_(3).item()) == (1, 3)


def test_what_is_made_later_without_the_failed_work_has_its_value():
    x = torch.ones(3).to("weft")
    bad_lookup()
    mask = torch.zeros(3, device="weft")
    weft.sync()
    mask[1:] = 5
    made = [mask, x.half(), x.clone(), torch.ones(3).to("weft").mul_(2)]
    raise_it()
    assert [t.tolist() for t in made] == [[0, 5, 5], [1] * 3, [1] * 3, [2] * 3]


OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "momentum": lambda parameters: torch.optim.SGD(parameters, 0.1, 0.9),
    "foreach": lambda parameters: torch.optim.NAdam(parameters, foreach=True),
}


@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_training_goes_on_as_in_eager_after_a_bad_first_batch(make, reads_first):
    def train(device):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(6, 4).to(device), sample(5, 6).to(device)
        extra = torch.ones(3, device=device, requires_grad=True)
        optimizer = make([*model.parameters(), extra])
        for label in (7, 1, 2):
            with contextlib.suppress(IndexError):
                loss = F.cross_entropy(model(x), from_device([label] * 5, device))
                # Its gradient does not depend on the labels.
                loss = loss + extra.square().sum()
                loss.backward()
                if reads_first:
                    loss.item()
                optimizer.step()
                optimizer.zero_grad()
                loss.item()
        return model.weight, extra

    assert_same(train("weft"), train("cpu"))


def test_a_late_error_in_a_pool_costs_only_its_own_task():
    table = torch.ones(10, 4).to("weft")
    with ThreadPoolExecutor(1) as pool:
        results = list(pool.map(lambda i: table[from_device([i])], (1, 70, 2, 80, 3)))
        assert [result.sum().item() for result in results[::2]] == [4] * 3
        for result in results[1::2]:
            with pytest.raises(IndexError, match="index 70"):
                result.cpu()


def states_of(lines):
    """The tensors after each number of lines, in eager."""
    scope, states = fuzz.namespace("cpu"), [{}]
    for line in lines:
        exec(line, scope)
        states.append({name: t.clone() for name, t in fuzz.tensors_of(scope).items()})
    return states


def is_same(actual, expected):
    return torch.equal(actual.cpu().double().nan_to_num(77), expected.double().nan_to_num(77))


def program_that_never_waits(seed):
    writer = fuzz.Writer(seed)
    writer.filter_weight = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [line for line in writer.write() if not line.startswith("del")]


@pytest.mark.parametrize("seed", range(12))
@in_cpu_order()
def test_a_failure_anywhere_in_a_random_program_gives_no_wrong_number(seed):
    lines = program_that_never_waits(seed)
    states, at = states_of(lines), random.Random(seed).randrange(len(lines))
    scope = fuzz.run(lines[:at], "weft")
    earlier = {t.untyped_storage().data_ptr() for t in fuzz.tensors_of(scope).values()}
    with pytest.raises(IndexError, match="index 7"):
        bad_lookup()
        exec("\n".join(lines[at:]), scope)
        weft.sync(wait=True)
    for name, tensor in fuzz.tensors_of(scope).items():
        if name in states[at]:
            assert is_same(tensor, states[at][name]), name
        elif tensor.untyped_storage().data_ptr() not in earlier:
            with contextlib.suppress(IndexError):
                assert is_same(tensor, states[-1][name]), name


@contextlib.contextmanager
def room_for(mib):
    weft.sync(wait=True)
    torch.weft.empty_cache()
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = torch.weft.memory_allocated() + mib * 2**20
    torch.weft.set_per_process_memory_fraction(limit / total)
    try:
        yield
    finally:
        torch.weft.set_per_process_memory_fraction(1)


@cpu_only
@pytest.mark.parametrize("mib", [0.5, 3, 5, 7.5, 10, 11.5, 20])
def test_running_out_of_memory_leaves_a_prefix_of_the_step(mib):
    def start(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512, False) for _ in range(4)))
        return model.to(device), torch.optim.AdamW(model.parameters(), 0.1, eps=1, weight_decay=1)

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(8, 512).to(model[0].weight.device)).square().mean().backward()
        optimizer.step()

    (model, optimizer), eager = start("weft"), start("cpu")
    before = [p.detach().clone() for p in eager[0].parameters()]
    step(*eager)
    at_start = torch.weft.memory_allocated()
    failed = False
    with room_for(mib):
        try:
            step(model, optimizer)
            weft.sync(wait=True)
        except torch.OutOfMemoryError:
            failed = True
        assert torch.weft.memory_allocated() <= at_start + mib * 2**20
    assert failed == (mib < 12)
    # Each weight is as it was, has been decayed, or has had the whole step.
    progress = [
        [torch.allclose(ours.cpu(), t, atol=1e-5) for t in (old, 0.9 * old, new)].index(True)
        for ours, old, new in zip(model.parameters(), before, eager[0].parameters(), strict=True)
    ]
    assert progress == sorted(progress, reverse=True)
    # The optimizer decays all of them before it steps any.
    assert not {0, 2} <= set(progress)
    assert failed or progress == [2] * 4
    step(model, optimizer)
    assert all(p.isfinite().all() for p in model.parameters())


@cpu_only
def test_work_that_fits_only_in_parts_is_run_in_parts():
    tensors = [torch.ones(2**18).to("weft") for _ in range(8)]
    with room_for(2.5):
        for tensor in tensors:
            # It cannot be done in place.
            tensor.copy_(tensor.flip(0) + 1)
        weft.sync(wait=True)
    assert [t.sum().item() for t in tensors] == [2**19] * 8


@cpu_only
def test_what_is_kept_for_reuse_goes_before_anything_fails():
    weight, x = sample(512, 512).to("weft"), sample(64, 512).to("weft")
    with room_for(8):
        for _ in range(3):
            (x @ weight).sum().item()
        assert torch.ones(7 * 2**18, device="weft").cumsum(0)[-1].item() > 0


@cpu_only
def test_a_limit_on_the_address_space_is_kept():
    result = run_python("""
        import resource, torch, torch_weft as weft
        kept = torch.ones(2**20, device="weft") + 1
        weft.sync(wait=True)
        pages = int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * 4096 + 2**28, resource.RLIM_INFINITY))
        for mib in (160, 192, 128):
            torch.ones(mib << 18, device="weft")[-1].item()
        print(torch.ones(192 << 18)[-1].item())
        try:
            kept += 1
            huge = torch.ones(2**27, device="weft")
            kept += 1
            weft.sync(wait=True)
        except torch.OutOfMemoryError:
            print(kept[0].item())
    """)
    assert (result.returncode, result.stdout) == (0, "1.0\n3.0\n"), result.stderr


@cpu_only
def test_an_error_that_the_program_never_had_fails_the_process():
    result = run_python("""
        import multiprocessing, os, sys, threading, torch, torch_weft as weft

        def fail(index):
            torch.ones(4, device="weft")[torch.full((1,), index + 0.5, device="weft").long()]

        def status_of(work):
            if os.fork() == 0:
                work()
                sys.exit()
            return os.waitstatus_to_exitcode(os.wait()[1])

        def in_thread():
            thread = threading.Thread(target=fail, args=(50,))
            thread.start()
            thread.join()
            assert torch.ones(4, device="weft").sum().item() == 4

        def caught():
            try:
                fail(70)
                weft.sync(wait=True)
            except IndexError:
                pass

        statuses = [status_of(work) for work in
                    (lambda: fail(60), in_thread, caught, lambda: (fail(80), sys.exit(3)))]
        child = multiprocessing.get_context("fork").Process(target=fail, args=(90,))
        child.start()
        child.join()
        print(statuses, child.exitcode)
    """)
    assert (result.returncode, result.stdout) == (0, "[1, 1, 0, 3] 1\n"), result.stderr
    assert [result.stderr.count(f"index {n}") for n in (50, 60, 70, 80, 90)] == [1, 1, 0, 1, 1]
