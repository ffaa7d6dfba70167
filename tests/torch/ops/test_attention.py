"""Attention as generated code."""

import random

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import ALWAYS_CALLED, ON_GPU, check, counting, sample, with_gradients

attend = F.scaled_dot_product_attention


@pytest.mark.parametrize("seed", range(40))
def test_any_attention_and_its_gradients(seed):
    chooser = random.Random(seed)
    batch, key_heads, sharing = (chooser.choice([1, 2, 3]) for _ in range(3))
    queries, keys = (chooser.choice([1, 7, 50, 131, 600]) for _ in range(2))
    features = chooser.choice([8, 20, 64]) if queries > 7 else 136

    def heads(count, positions):
        if chooser.random() < 0.5:
            return sample(batch, count, positions, features, dtype=torch.float64)
        return sample(batch, positions, count, features, dtype=torch.float64).transpose(1, 2)

    inputs = heads(key_heads * sharing, queries), heads(key_heads, keys), heads(key_heads, keys)
    shape = chooser.choice(
        [(queries, keys), (batch, 1, 1, keys), (1, key_heads * sharing, queries, 1)]
    )
    mask = chooser.choice(
        [
            None,
            None,
            torch.rand(shape) < 0.7,
            sample(*shape[::-1]).double().permute(*range(len(shape))[::-1]),
        ]
    )
    options = {
        "is_causal": mask is None and chooser.random() < 0.7,
        "scale": chooser.choice([None, 0.3]),
        "enable_gqa": sharing > 1,
    }
    function = with_gradients(lambda q, k, v, mask: attend(q, k, v, mask, **options))
    check(function, *(t.requires_grad_() for t in inputs), mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("positions", "features", "is_causal"),
    [(70, 32, True), (33, 7, False), (431, 6, False), (277, 10, True)],
)
def test_narrower_types_are_no_further_from_the_truth_than_eager(
    dtype, positions, features, is_causal
):
    inputs = [sample(2, 4, positions, features).to(dtype) for _ in range(3)]
    function = with_gradients(lambda *qkv: attend(*qkv, is_causal=is_causal))

    def results(**to):
        output, gradients = function(*(t.to(**to).detach().requires_grad_() for t in inputs))
        return torch.stack([output, *gradients]).cpu().double()

    exact = results(dtype=torch.float64)
    with counting() as counts:
        ours = results(device="weft")
    assert set(counts.library_calls) <= ALWAYS_CALLED
    assert (ours - exact).norm() <= 1.5 * (results(device="cpu") - exact).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_decoding_with_a_mask(dtype):
    mask = torch.rand(2, 1, 1, 77) < 0.7
    mask[1] = False
    inputs = [sample(2, 4, n, 32, dtype=dtype).requires_grad_() for n in (1, 77, 77)]
    check(with_gradients(attend), *inputs, mask)


def test_a_row_that_is_masked_everywhere_gives_zeros():
    mask = torch.ones(40, 40, dtype=torch.bool)
    mask[3] = False
    inputs = [sample(1, 2, 40, 16).requires_grad_() for _ in range(3)]
    check(with_gradients(attend), *inputs, mask)


@pytest.mark.parametrize("scale", [0, -0.5])
def test_scales_that_are_not_positive(scale):
    inputs = [sample(1, 2, 40, 16) for _ in range(3)]
    check(lambda *qkv: attend(*qkv, scale=scale), *inputs)
    if ON_GPU:
        return  # the CPU's causal kernel gives NaN here, and a GPU does not
    library = ["_scaled_dot_product_flash_attention_for_cpu"]
    check(lambda *qkv: attend(*qkv, scale=scale, is_causal=True), *inputs, calls=library)


def test_the_scores_never_exist_in_full():
    q, k, v = (sample(1, 1, 4096, 16).to("weft").requires_grad_() for _ in range(3))
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    attend(q, k, v).sum().backward()
    weft.sync(wait=True)
    assert torch.weft.max_memory_allocated() - before < 4096 * 4096 * 4 / 8


def test_a_growing_cache_compiles_nothing():
    cache = sample(2, 1, 2, 9, 64)

    def step(cache, new, query):
        cache = torch.cat([cache, new], 3)
        return cache, attend(query, cache[0], cache[1], enable_gqa=True)

    compiled = []
    for _ in range(40):
        new = sample(2, 1, 2, 1, 64)
        compiled.append(check(step, cache, new, sample(1, 8, 1, 64), kernels=2).kernels_compiled)
        cache = torch.cat([cache, new], 3)
    assert sum(compiled[1:]) == 0
