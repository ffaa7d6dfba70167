"""The products of a mixture of experts."""

import pytest
import torch
import torch_weft as weft
from harness import (
    assert_same,
    check,
    counting,
    cpu_only,
    from_device,
    whole_numbers,
    with_gradients,
)

pytestmark = cpu_only


def ends(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize(
    ("left", "right", "offsets"),
    [
        ((256, 408), (4, 408, 136), ends(3, 3, 230, 256)),
        ((3, 16, 24), (24, 72), ends(0, 33, 72)),
        ((16, 424), (424, 40), ends(1, 1, 424)),
        ((3, 16, 24), (3, 24, 8), None),
    ],
)
def test_each_form_and_its_gradients(left, right, offsets, transposes, dtype):
    factors = [whole_numbers(*sizes, dtype=dtype) for sizes in (left, right)]
    if transposes:
        factors = [factor.mT.contiguous().mT for factor in factors]
    function = with_gradients(torch._grouped_mm)
    check(function, *(t.requires_grad_() for t in factors), offsets, rtol=0, atol=0)


def test_rows_are_aligned_as_in_eager():
    check(torch._grouped_mm, whole_numbers(9, 8), whole_numbers(2, 5, 8).mT, ends(4, 9))


def test_rows_after_the_last_group_are_zeros():
    inputs = whole_numbers(20, 8), whole_numbers(2, 8, 8), ends(4, 9)
    actual = torch._grouped_mm(*(t.to("weft") for t in inputs)).cpu()
    assert torch.equal(actual[:9], torch._grouped_mm(*inputs)[:9])
    assert not actual[9:].any()


@pytest.mark.parametrize("offsets", [[-1, 20], [9, 4], [4, 21], [2**31 - 1, -(2**31)]])
def test_bad_offsets_are_an_error(offsets):
    rows, weights = whole_numbers(20, 8).to("weft"), whole_numbers(2, 8, 8).to("weft")
    with pytest.raises(RuntimeError, match="grouped_mm expects offsets"):
        torch._grouped_mm(rows, weights, ends(*offsets).to("weft"))
    product = torch._grouped_mm(rows, weights, from_device(offsets).int())
    with pytest.raises(RuntimeError, match="grouped_mm expects offsets"):
        product.cpu()


@pytest.mark.parametrize(
    ("right", "offsets", "message"),
    [
        (whole_numbers(3, 8, 8), ends(4, 20), "batch sizes"),
        (whole_numbers(2, 8, 8), ends(4, 20).long(), "int32"),
        (whole_numbers(2, 8, 7), ends(4, 20), "multiple of 16 bytes"),
    ],
)
def test_what_eager_refuses_is_refused(right, offsets, message):
    for device in ("cpu", "weft"):
        with pytest.raises(RuntimeError, match=message):
            torch._grouped_mm(*(t.to(device) for t in (whole_numbers(20, 8), right, offsets)))


def test_packed_experts_serve_any_routing_and_replace_the_plain_ones():
    rows, weights = whole_numbers(12, 256), whole_numbers(3, 256, 256)
    on_device = weights.to("weft")
    weft.sync(wait=True)
    before = torch.weft.memory_allocated()
    for first in range(6):
        offsets = [first, 2 * first, 12]
        with counting() as counts:
            actual = torch._grouped_mm(rows.to("weft"), on_device.mT, from_device(offsets).int())
        assert_same(actual, torch._grouped_mm(rows, weights.mT, ends(*offsets)))
        assert counts.plans_built == 0 or first == 0
    assert torch.weft.memory_allocated() - before < weights.nbytes / 4
    assert_same(on_device, weights)


def test_mixtral_routes_without_waiting():
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1, experts_implementation="grouped_mm",
    )  # fmt: skip
    model, tokens = MixtralForCausalLM(config), torch.randint(0, 64, (2, 20))

    def gradients(tokens):
        loss = model(tokens, labels=tokens).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    expected = gradients(tokens)
    model.to("weft")
    with counting() as counts:
        actual = gradients(tokens.to("weft"))
    assert counts.flushes == 1
    assert_same(actual, expected)
