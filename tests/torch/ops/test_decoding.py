"""Attention with few queries, and caches that grow by `cat`."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, check, counting, cpu_only, from_device, sample

attend = F.scaled_dot_product_attention


@pytest.mark.parametrize("seed", range(12))
def test_any_attention_with_few_queries(seed):
    chooser = random.Random(seed)
    batch, key_heads = chooser.choice([1, 2]), chooser.choice([1, 3])
    sharing, queries = chooser.choice([(1, 1), (7, 1), (1, 4), (2, 5)])
    keys, features = chooser.choice([3, 258, 1031]), chooser.choice([130, 200])
    query = sample(batch, queries, key_heads * sharing, features).transpose(1, 2)
    key = sample(batch, keys, key_heads, features).transpose(1, 2)
    value = sample(batch, key_heads, keys + 5, features)[:, :, 5:]
    places = torch.arange(keys)
    starts = torch.randint(0, keys, (batch, key_heads * sharing, queries, 1))
    masks = [None, (places >= starts) & (places < starts + 40), sample(batch, 1, 1, keys)]
    check(lambda *all: attend(*all, enable_gqa=True), query, key, value, masks[seed % 3])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrower_keys_are_widened_as_they_are_read(dtype):
    inputs = [sample(1, heads, n, 41).to(dtype) for heads, n in [(6, 1), (2, 700), (2, 700)]]
    exact = attend(*(t.double() for t in inputs), enable_gqa=True)
    errors = [
        (attend(*(t.to(device) for t in inputs), enable_gqa=True).cpu() - exact).norm()
        for device in ("weft", "cpu")
    ]
    assert errors[0] <= 1.5 * errors[1]


def test_parts_of_the_keys_may_be_hidden_in_any_way():
    mask = torch.zeros(5, 1, 1, 1000)
    mask[0] = -torch.inf
    mask[1] = torch.finfo().min
    mask[2, ..., :900] = -torch.inf
    mask[3, ..., 10:] = torch.finfo().min
    mask[4, ..., 700] = torch.nan
    check(attend, sample(5, 1, 1, 64), sample(5, 1, 1000, 64), sample(5, 1, 1000, 64), mask)


def test_nan_behind_the_mask_reaches_the_result_as_in_eager():
    query, cache = sample(1, 4, 1, 64), sample(2, 1, 4, 600, 64)
    cache[1, 0, 2, 500, 7] = torch.nan
    check(attend, query, *cache, torch.arange(600).view(1, -1) < 50)


@cpu_only
def test_the_bits_do_not_depend_on_the_threads():
    inputs = [sample(1, 1, n, 64).to("weft") for n in (1, 9000, 9000)]
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(attend(*inputs).cpu())
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize("queries", [1, 30])
def test_repeated_heads_are_not_copied(queries):
    def repeated(heads):
        return heads[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)

    inputs = sample(2, 6, queries, 32), sample(2, 2, 90, 32), sample(2, 2, 90, 32)
    counts = check(lambda q, k, v: attend(q, repeated(k), repeated(v)), *inputs)
    shared = check(lambda *qkv: attend(*qkv, enable_gqa=True), *inputs)
    assert counts.kernels_launched == shared.kernels_launched
    check(lambda q, k, v: attend(q, repeated(k), v.repeat(1, 3, 1, 1)), *inputs)


def step(cache, seed, rows=1):
    """The longer cache, and a query's attention to it."""
    generator = torch.Generator().manual_seed(seed)
    query = torch.randn(2, 4, 1, 32, generator=generator).to(cache.device)
    new = torch.randn(2, 2, rows, 32, generator=generator).to(cache.device)
    cache = torch.cat([cache, new], 2)
    return cache, attend(query, cache, cache, enable_gqa=True)


def compare(program):
    start = sample(2, 2, 5, 32)
    assert_same(program(start.to("weft")), program(start.clone()))


@pytest.mark.parametrize("period", [1, 3])
def test_every_length_of_a_cache_stays_right(period):
    def program(cache):
        held = []
        for token in range(40):
            cache, output = step(cache, token, rows=9 if token == 20 else 1)
            held += [cache, output, cache.sum(2)]
            if token % period == 0:
                weft.sync()
        return held

    compare(program)


@pytest.mark.parametrize("in_one_trace", [False, True])
def test_two_continuations_of_one_cache(in_one_trace):
    def program(cache):
        results = []
        for token in range(3):
            cache, _ = step(cache, token)
            if token < 2:
                weft.sync()
            for branch in (10, 11):
                results += step(cache, branch + token)
                if not in_one_trace:
                    weft.sync()
        return results

    compare(program)


def test_a_cache_may_be_read_written_cropped_and_reordered():
    def program(cache):
        results = []
        for token, change in enumerate(
            [
                lambda cache: cache.cpu().to(cache.device),
                lambda cache: cache.mul_(2),
                lambda cache: cache[:, :, :-2],
                lambda cache: cache.flip(0),
                lambda cache: cache.view(2, 2, 32, -1).mT,
            ]
        ):
            for _ in range(2):
                earlier, (cache, output) = cache, step(cache, token)
                weft.sync()
            cache = change(cache)
            results += [earlier, output]
        return results, cache

    compare(program)


def test_a_failed_step_leaves_the_cache_as_it_was():
    start = sample(2, 2, 5, 32)
    cache, _ = step(start.to("weft"), 0)
    weft.sync()
    longer, _ = step(cache, 1)
    cache.new_ones(3)[from_device([7])]
    lost, _ = step(longer, 2)
    with pytest.raises(IndexError):
        lost.cpu()
    expected, _ = step(start, 0)
    assert_same(step(cache, 3), step(expected, 3))
    assert_same(step(longer, 4), step(step(expected, 1)[0], 4))


def test_gradients_pass_through_a_growing_cache():
    def program(start):
        cache, total = start.requires_grad_(), 0
        for token in range(3):
            cache, output = step(cache, token)
            total = total + output.sum()
            weft.sync()
        return torch.autograd.grad(total, start)

    compare(program)


@cpu_only
def test_a_token_costs_only_its_own_rows():
    cache, _ = step(sample(2, 2, 4000, 32).to("weft"), 0)
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    with counting() as counts:
        for token in range(20):
            cache, output = step(cache, token)
            output.cpu()
    assert torch.weft.max_memory_allocated() - before < cache.nbytes / 8
    assert counts.plans_built <= 1
    assert counts.kernels_compiled == 0


def test_a_compiled_step_takes_a_cache_with_any_room():
    def attend_to_more(cache, new):
        cache = torch.cat([cache, new], 2)
        return cache, attend(new, cache, cache)

    compiled = torch.compile(attend_to_more, backend="weft", dynamic=False)
    new = sample(2, 2, 1, 32)
    for length in (8, 5):
        expected = sample(2, 2, length, 32)
        cache = expected.to("weft")
        for _ in range(length, 9):
            expected, cache = (
                attend_to_more(expected, new)[0],
                attend_to_more(cache, new.to("weft"))[0],
            )
            weft.sync()
        assert_same(compiled(cache, new.to("weft")), attend_to_more(expected, new))
