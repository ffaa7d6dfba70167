"""Attention with dropout. The unfused path draws the same numbers, and so is the reference."""

import pytest
import torch
import torch.nn.functional as F
import torch_weft as weft
from harness import assert_same, cpu_only, sample, with_gradients
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = cpu_only


def heads(queries=100, keys=300, sharing=1, dtype=torch.float64):
    sizes = [(2 * sharing, queries), (2, keys), (2, keys)]
    return [sample(2, *each, 16, dtype=dtype).to("weft").requires_grad_() for each in sizes]


def dropping(**options):
    def attend(*inputs):
        return F.scaled_dot_product_attention(*inputs, dropout_p=0.3, enable_gqa=True, **options)

    return attend


def seeded(function, *inputs):
    torch.manual_seed(1)
    results = torch.utils._pytree.tree_leaves(function(*inputs))
    # The next draw shows that the generator has moved on alike.
    return [t.cpu().contiguous() for t in (*results, torch.rand(3, device="weft"))]


def assert_same_as_unfused(function, *inputs, **tolerances):
    with sdpa_kernel(SDPBackend.MATH):
        expected = seeded(function, *inputs)
    assert_same(seeded(function, *inputs), expected, **tolerances)


@pytest.mark.parametrize("kind", ["plain", "causal", "masked"])
def test_the_output_and_the_gradients(kind):
    inputs = heads(sharing=1 if kind == "plain" else 2)
    if kind == "masked":
        inputs.append(
            (torch.rand(2, 1, 100, 300) < 0.7).index_fill(2, torch.tensor(3), 0).to("weft")
        )
    attend = dropping(is_causal=kind == "causal")
    output = attend(*inputs)
    assert "Overrideable" in output.grad_fn.next_functions[0][0].name()
    assert output.is_contiguous()
    assert_same_as_unfused(with_gradients(attend), *inputs)


def test_bfloat16_is_close_to_the_truth():
    narrow = heads(dtype=torch.bfloat16)
    exact = seeded(
        with_gradients(dropping()), *(t.detach().double().requires_grad_() for t in narrow)
    )
    for ours, truth in zip(seeded(with_gradients(dropping()), *narrow), exact, strict=True):
        assert (ours - truth).norm() <= torch.finfo(torch.bfloat16).eps * truth.norm()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_mask(reentrant):
    inputs = heads()

    def gradients(attend):
        own = [t.detach().requires_grad_() for t in inputs]
        attend(*own).square().sum().backward()
        return [t.grad for t in own]

    again = seeded(gradients, lambda *own: checkpoint(dropping(), *own, use_reentrant=reentrant))
    assert_same(again, seeded(gradients, dropping()), rtol=0, atol=0)


def test_it_has_the_other_derivatives_that_eager_has():
    def curvature(*inputs):
        total = dropping(is_causal=True)(*inputs).square().sum()
        slopes = torch.autograd.grad(total, inputs, create_graph=True)
        return slopes, torch.autograd.grad(sum(t.square().sum() for t in slopes), inputs)

    def tangent(*inputs):
        return torch.func.jvp(dropping(), inputs, inputs)

    inputs = heads(sharing=2)
    assert_same_as_unfused(curvature, *inputs)
    assert_same_as_unfused(tangent, *inputs)


def test_the_scores_never_exist_in_full():
    q, k, v = (sample(1, 1, 4096, 16).to("weft").requires_grad_() for _ in range(3))
    weft.sync(wait=True)
    torch.weft.reset_peak_memory_stats()
    before = torch.weft.memory_allocated()
    dropping()(q, k, v).sum().backward()
    weft.sync(wait=True)
    assert torch.weft.max_memory_allocated() - before < 4096 * 4096 * 4 / 8


def test_what_eager_does_not_save_may_be_changed_before_the_gradient():
    def gradients(is_changed, *leaves):
        query, key, value = (t * 1 for t in leaves)
        mask = torch.zeros(100, 300, dtype=torch.float64, device="weft")
        result = dropping(attn_mask=mask)(query, key, value)
        for tensor in (query, key, mask[:, ::2], result) if is_changed else ():
            tensor += 3
        return torch.autograd.grad(result.sum(), leaves)

    inputs = heads()
    torch.testing.assert_close(seeded(gradients, True, *inputs), seeded(gradients, False, *inputs))
