"""Small writes are made in place even before a step that may fail, and are undone if it does."""

import pytest
import torch
import torch_weft as weft
from harness import assert_same, cpu_only, from_device, whole_numbers


def indices(values, like):
    return torch.tensor(values) if like.is_cpu else from_device(values)


def write_row(x, at):
    x[at] = x[0] + 1


def write_block(x, at):
    x[at : at + 3, 1:, 5:20] *= 2


def copy_to_cache(x, at):
    x.index_copy_(1, indices([at], x), x.new_full((len(x), 1, x.size(2)), at))


def add_to_one_row_twice(x, at):
    x.index_add_(0, indices([at, 2, at], x), x.new_ones(3, *x.shape[1:]))


def put_elements(x, at):
    x[indices([at, -1], x), indices([-2, at], x), 7] = at


def write_other_type(x, at):
    x.view(torch.int16)[at, 3] = at


WRITES = [write_row, write_block, copy_to_cache, add_to_one_row_twice, put_elements]


def look_up(x, at):
    return x[indices([at, 3], x), 4].sum()


def growth_of(work):
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    result = work()
    weft.sync(wait=True)
    return result, torch.weft.max_memory_allocated() - before


@cpu_only
@pytest.mark.parametrize("write", WRITES)
def test_small_writes_before_lookups_copy_nothing(write):
    def program(x):
        results = []
        for at in (3, 4, 3):
            write(x, at)
            results.append(look_up(x, at))
        return results

    theirs = whole_numbers(64, 64, 64)
    ours = theirs.to("weft")
    results, growth = growth_of(lambda: program(ours))
    assert_same((results, ours), (program(theirs), theirs))
    assert growth < ours.nbytes / 4


@pytest.mark.parametrize("write", [*WRITES, write_other_type])
def test_a_failure_leaves_the_writes_before_it_made_once_and_later_ones_not(write):
    def program(x):
        write(x, 3)
        write(x, 3)
        look_up(x, 64)
        write(x, 4)
        look_up(x, 4)
        x += 1
        weft.sync(wait=True)

    theirs = whole_numbers(64, 64, 64)
    ours = theirs.to("weft")
    for x in (theirs, ours):
        with pytest.raises(IndexError, match="index 64"):
            program(x)
    assert_same(ours, theirs)


def test_a_write_with_a_bad_index_of_its_own_is_undone():
    expected = whole_numbers(64, 64, 64)
    x = expected.to("weft")
    for each in (x, expected):
        add_to_one_row_twice(each, 5)
    x.index_fill_(0, from_device([1, 64]), 9)
    with pytest.raises(IndexError, match="index 64"):
        weft.sync(wait=True)
    assert_same(x, expected)


@pytest.mark.parametrize("share", [torch.clone, lambda x: x.flatten().clone()])
def test_a_copy_does_not_see_the_write(share):
    original = whole_numbers(64, 64, 64)
    x = original.to("weft")
    before = share(x)
    weft.sync(wait=True)
    write_row(x, 3)
    between = share(x)
    write_row(x, 4)
    look_up(x, 3).item()
    assert_same(before, share(original))
    write_row(original, 3)
    assert_same(between, share(original))


@cpu_only
def test_what_is_kept_to_undo_many_writes_is_bounded_and_a_whole_write_may_follow():
    def program(x):
        for at in range(200):
            x[at % 8] += 1
        total = look_up(x, 3)
        x *= 2
        return total

    theirs = whole_numbers(8, 64, 64)
    ours = theirs.to("weft")
    total, growth = growth_of(lambda: program(ours))
    assert_same((total, ours), (program(theirs), theirs))
    assert growth < 2 * ours.nbytes
