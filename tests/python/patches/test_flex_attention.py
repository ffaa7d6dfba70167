"""FlexAttention, against the same scores written out on the CPU, which has no gradient for it."""

import pytest
import torch
from harness import assert_same, sample
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
LENGTH = 24


@pytest.mark.parametrize("compiles", [False, True])
def test_a_modifier_a_mask_and_their_gradients(compiles):
    inputs = [sample(2, heads, LENGTH, 16) for heads in (4, 2, 2)] + [sample(4)]
    documents = torch.arange(LENGTH) // 10

    def ours(query, key, value, slopes):
        own = documents.to("weft")
        mask = create_block_mask(
            lambda b, h, i, j: (i >= j) & (own[i] == own[j]), None, None, LENGTH, LENGTH, "weft"
        )
        attend = torch.compile(flex_attention, backend="weft", fullgraph=True)
        return (attend if compiles else flex_attention)(
            query, key, value, lambda s, b, h, i, j: s + slopes[h] * (j - i), mask, enable_gqa=True
        )

    def theirs(query, key, value, slopes):
        distance = torch.arange(LENGTH) - torch.arange(LENGTH).unsqueeze(1)
        seen = (distance <= 0) & (documents == documents.unsqueeze(1))
        scores = query @ key.repeat_interleave(2, 1).mT / 4 + slopes.view(4, 1, 1) * distance
        return scores.masked_fill(~seen, -torch.inf).softmax(3) @ value.repeat_interleave(2, 1)

    def run(function, device):
        leaves = [t.to(device, copy=True).requires_grad_() for t in inputs]
        output = function(*leaves)
        return output, [g.contiguous() for g in torch.autograd.grad(output.sin().sum(), leaves)]

    assert_same(run(ours, "weft"), run(theirs, "cpu"), rtol=1e-4, atol=1e-4)
