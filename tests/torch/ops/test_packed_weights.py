"""A weight that stays is packed once, and then kept in that form alone."""

import io
import os
import threading
import time

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import counting, cpu_only, from_device, whole_numbers

pytestmark = cpu_only


def allocated():
    weft.sync(wait=True)
    return torch.weft.memory_allocated()


def use(x, w, expected, times=3, product=F.linear):
    for _ in range(times):
        assert torch.equal(product(x, w).cpu(), expected)


def layer(rows=8, side=512, dtype=torch.float32):
    x, w = whole_numbers(rows, side, dtype=dtype), whole_numbers(side, side, dtype=dtype)
    torch.weft.empty_cache()
    return x.to("weft"), w.to("weft"), w, F.linear(x.float(), w.float()).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_packed_form_replaces_the_plain_one(dtype):
    x, w, original, expected = layer(dtype=dtype)
    before = allocated()
    use(x, w, expected)
    use(x[:1], w, expected[:1])
    assert allocated() == before
    assert torch.equal(w.cpu(), original)
    assert allocated() == before + w.nbytes
    use(x, w, expected, times=4)
    torch.weft.empty_cache()
    use(x, w, expected)
    assert allocated() == before
    del w
    assert allocated() == before - original.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("columns", "depth"), [(64, 2100), (80, 700), (203, 333), (1040, 70)])
def test_few_rows_pass_any_number_of_panels(columns, depth, dtype):
    """Some processors take two at a time."""
    w = whole_numbers(columns, depth, dtype=dtype)
    kept = w.to("weft")
    for rows in (1, 2, 3):
        x = whole_numbers(rows, depth, dtype=dtype)
        with counting() as counts:
            use(x.to("weft"), kept, F.linear(x.double(), w.double()).to(dtype))
        assert not counts.library_calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("largest", [7, 127], ids=["nibbles", "bytes"])
@pytest.mark.parametrize(("columns", "depth"), [(64, 4500), (80, 700), (203, 333)])
def test_few_rows_pass_any_number_of_panels_of_codes(columns, depth, largest, dtype):
    codes = torch.randint(-largest, largest + 1, (columns, depth), dtype=torch.int8)
    kept = codes.to("weft")
    for rows in (1, 2, 3, 1):
        x = whole_numbers(rows, depth, dtype=dtype)
        with counting() as counts:
            actual = (x.to("weft") @ kept.t().to(dtype)).cpu()
        assert torch.equal(actual, F.linear(x.double(), codes.double()).to(dtype))
        assert not counts.library_calls


def test_a_weight_that_is_also_looked_up_keeps_both_forms():
    x, w, original, expected = layer()
    before = allocated()
    for _ in range(4):
        assert torch.equal(w[3].neg().cpu(), -original[3])
        use(x, w, expected, times=1)
    assert allocated() == before + w.nbytes
    torch.weft.empty_cache()
    assert allocated() == before


def test_a_weight_that_is_used_both_ways_has_one_packed_form():
    x, w, original, expected = layer()
    before = allocated()
    for _ in range(4):
        use(x, w, expected, times=1)
        use(x, w.t(), x.cpu() @ original, times=1)
    assert allocated() == before + w.nbytes


@pytest.mark.parametrize("sizes", [(70, 33), (517, 201), (64, 3, 5, 5), (96, 1, 3, 3)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_any_weight_comes_back_whole(sizes, dtype):
    original = torch.randn(sizes).to(dtype)
    w = original.to("weft")
    is_filter = len(sizes) == 4
    groups = sizes[0] if sizes[1] == 1 else 1
    x = torch.randn((2, sizes[1] * groups, 20, 20) if is_filter else (20, sizes[1])).to(
        "weft", dtype
    )
    product = (lambda x, w: F.conv2d(x, w, groups=groups)) if is_filter else F.linear
    use(x, w, product(x, w).cpu(), product=product)
    assert torch.equal(w.cpu(), original)


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.add_(1),
        lambda w: w.data.mul_(2),
        lambda w: w[5].zero_(),
        lambda w: w.copy_(torch.ones(96, 96)),
        lambda w: w.put_(torch.tensor([7]).to(w.device), torch.tensor([99.0]).to(w.device)),
        lambda w: w.untyped_storage().fill_(0),
    ],
)
def test_a_change_is_seen(change):
    x, w, original, expected = layer(side=96)
    use(x, w, expected)
    change(w)
    change(original)
    use(x, w, F.linear(x.cpu(), original))


def test_it_is_saved_and_cloned_whole():
    x, w, original, expected = layer()
    use(x, w, expected)
    clone, file = w.clone(), io.BytesIO()
    w.zero_()
    torch.save(clone, file)
    file.seek(0)
    assert torch.equal(torch.load(file).cpu(), original)


def test_a_write_that_a_failure_undoes_leaves_it_whole():
    x, w, original, expected = layer()
    use(x, w, expected)
    x[from_device([99])]
    w.zero_()
    with pytest.raises(IndexError):
        weft.sync(wait=True)
    assert torch.equal(w.cpu(), original)


def test_another_thread_may_read_it_meanwhile():
    x, w, original, expected = layer(side=128)
    copies = []
    reader = threading.Thread(target=lambda: copies.extend(w.cpu() for _ in range(50)))
    reader.start()
    use(x, w, expected, times=100)
    reader.join()
    assert len(copies) == 50
    assert all(torch.equal(copy, original) for copy in copies)


def test_it_may_be_moved_away_while_work_that_needs_it_runs():
    x, w, original, expected = layer()
    use(x, w, expected)
    slow = torch.zeros(1500, 1500, device="weft")
    y = (x + (slow @ slow).mean()) @ w
    weft.sync()
    time.sleep(0.005)
    assert torch.equal(w.cpu(), original)
    del w
    assert torch.equal(y.cpu(), x.cpu() @ original)


def test_a_second_form_is_dropped_under_pressure():
    x, w, _, expected = layer(side=2048)
    use(x, w, expected)
    w.cpu()
    with_both = allocated()
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    torch.weft.set_per_process_memory_fraction(with_both / total)
    try:
        use(x, w, expected, times=1)
        assert allocated() <= with_both - w.nbytes
    finally:
        torch.weft.set_per_process_memory_fraction(1.0)


def test_under_autocast_a_weight_is_cast_once_for_each_value():
    x, w, original, _ = layer()

    def kernels():
        with counting() as counts, torch.no_grad(), torch.autocast("weft", torch.bfloat16):
            y = F.linear(x, w)
        assert torch.equal(y.cpu(), F.linear(x.cpu(), original).bfloat16())
        return counts.kernels_launched

    for _ in range(2):
        first = kernels()
        assert [kernels() for _ in range(3)] == [first, first - 1, first - 1]
        original += 1
        w += 1
