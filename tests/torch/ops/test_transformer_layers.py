"""`nn.TransformerEncoder` and `nn.MultiheadAttention` in inference."""

import copy

import pytest
import torch
from harness import ALWAYS_CALLED, assert_same, counting, cpu_only, sample
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
LENGTH, WIDTH = 24, 64


def padding(*lengths):
    return torch.arange(LENGTH) >= torch.tensor(lengths).unsqueeze(1)


def encoder(layers=2, norm_first=False, activation="relu", **options):
    layer = nn.TransformerEncoderLayer(
        WIDTH, 2, 96, batch_first=True, norm_first=norm_first, activation=activation
    )
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=not norm_first, **options)


@torch.no_grad()
def compare(model, function, *inputs):
    ours = copy.deepcopy(model).eval().to("weft")
    with counting() as counts:
        actual = function(ours, *(t.to("weft") for t in inputs))
    assert_same(actual, function(model.eval(), *inputs), **CLOSE)
    return actual, counts


def encode(model, x, mask):
    return model(x, src_key_padding_mask=mask)


@pytest.mark.parametrize("mask_check", [True, False])
@pytest.mark.parametrize("lengths", [(24, 9, 3), (7, 0, 20), (0, 11, 11)])
def test_padding_is_zero_and_reaches_nothing(mask_check, lengths):
    mask = padding(*lengths)
    x = sample(3, LENGTH, WIDTH).masked_fill(mask.unsqueeze(2), torch.nan)
    y, counts = compare(encoder(mask_check=mask_check), encode, x, mask)
    assert y.isfinite().all() and not y.cpu()[mask].any()
    assert set(counts.library_calls) <= ALWAYS_CALLED
    # The lengths, and before them whether the mask has gaps.
    assert counts.host_reads == 1 + mask_check


def test_one_sequences_nan_reaches_no_other():
    x = sample(3, LENGTH, WIDTH)
    x[1] = torch.nan
    y, _ = compare(encoder(), encode, x, padding(5, 24, 9))
    assert y[::2].isfinite().all()


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_masks_with_gaps_or_no_key_at_all(options):
    mask = padding(24, 9, 0)
    mask[0, 3] = True
    causal = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)

    def run(model, x, mask, causal):
        return model(x), encode(model, x, mask), model(x, causal), model(x, causal, mask)

    _, counts = compare(encoder(**options), run, sample(3, LENGTH, WIDTH), mask, causal)
    assert set(counts.library_calls) <= ALWAYS_CALLED


@cpu_only
def test_a_layer_is_a_few_kernels():
    def launches(layers):
        _, counts = compare(encoder(layers), lambda f, x: f(x), sample(3, LENGTH, WIDTH))
        assert counts.flushes == 1 and not counts.library_calls
        return counts.kernels_launched

    # Four products with their epilogues, attention, and two norms.
    assert launches(2) - launches(1) == 7


@pytest.mark.parametrize(
    "options", [{}, {"average_attn_weights": False}, {"need_weights": False}], ids=str
)
def test_attention_with_and_without_its_weights(options):
    def run(model, x, mask):
        nested = torch.nested.as_nested_tensor([x[0], x[1, :9]])
        output, weights = model(nested, nested, nested, **options)
        return model(x, x, x, mask, **options), output.unbind(), weights

    model = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    _, counts = compare(model, run, sample(3, LENGTH, WIDTH), padding(24, 9, 0))
    assert set(counts.library_calls) <= ALWAYS_CALLED


def test_empty_batches_and_wrong_sizes():
    compare(encoder(), lambda f, x: f(x), sample(0, LENGTH, WIDTH))
    model = encoder().eval().to("weft")
    x = sample(2, LENGTH, WIDTH).to("weft")
    with torch.no_grad():
        with pytest.raises(RuntimeError, match="embed_dim"):
            model(x[..., 1:])
        with pytest.raises(RuntimeError, match=r"mask .* \[1, 24\]"):
            encode(model, x, padding(3).to("weft"))
