"""Whole models, with random weights, trained and sampled on both devices."""

import copy

import pytest
import torch
import transformers
from harness import (
    ALWAYS_CALLED,
    PRODUCTS,
    assert_same,
    counting,
    cpu_only,
    sample,
    without_size_thresholds,
)
from torch import nn

SMALL = {
    "vocab_size": 99,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 80,
}


@pytest.fixture(params=["usual thresholds", pytest.param("no thresholds", marks=cpu_only)])
def small_products(request):
    """The library calls that a model may make for being small."""
    if request.param == "usual thresholds":
        yield PRODUCTS
    else:
        with without_size_thresholds():
            yield set()


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_key_value_heads=2, **SMALL))


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=99, n_embd=48, n_layer=2, n_head=4, eos_token_id=1, bos_token_id=1
    )
    return transformers.GPT2LMHeadModel(config)


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SMALL))


def train(model, loss_of, batch, device):
    model = copy.deepcopy(model).to(device)
    batch = batch.to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    losses = []
    with counting() as counts:
        for _ in range(3):
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            losses.append(loss.detach())
    return (losses, model.state_dict()), counts


def check_training(model, loss_of, batch, calls):
    ours, counts = train(model, loss_of, batch, "weft")
    assert_same(ours, train(model, loss_of, batch, "cpu")[0], rtol=1e-4, atol=1e-5)
    assert set(counts.library_calls) <= calls
    # Transformers reads a value when it builds a causal mask.
    head_starts = sum(each.flushes for each in counts.syncs if each.cause == "a head start")
    assert head_starts in (0, 3)
    assert counts.flushes - head_starts == 3 + counts.host_reads <= 6


@pytest.mark.parametrize("build", [llama, gpt2, bert])
def test_a_transformer_trains(build):
    check_training(
        build().eval(),
        lambda model, ids: model(ids, labels=ids, use_cache=False).loss,
        torch.randint(0, 99, (3, 17)),
        calls=ALWAYS_CALLED,
    )


@pytest.mark.parametrize(
    ("family", "experts"),
    [
        ("Mixtral", {"num_local_experts": 4}),
        ("Qwen3Moe", {"num_experts": 4, "moe_intermediate_size": 32}),
        ("Olmoe", {"num_experts": 4}),
        ("GptOss", {"num_local_experts": 4, "head_dim": 12, "sliding_window": 4}),
    ],
)
def test_a_mixture_of_experts_trains_and_generates(family, experts, small_products):
    config = getattr(transformers, family + "Config")(
        num_key_value_heads=2, num_experts_per_tok=2, eos_token_id=None, **experts, **SMALL
    )
    model = getattr(transformers, family + "ForCausalLM")(config).eval()

    def run(model, ids):
        output = model(ids, labels=ids, output_router_logits=True)
        output.loss.backward()
        tokens = model.generate(ids[:, :5], max_new_tokens=4, do_sample=False)
        return output.logits, output.aux_loss, [p.grad for p in model.parameters()], tokens

    ids = torch.randint(2, 99, (2, 9))
    with counting() as counts:
        ours = run(copy.deepcopy(model).to("weft"), ids.to("weft"))
    routing = {"aten::histc", "aten::histc on the host", "aten::sort", "aten::topk"}
    assert set(counts.library_calls) <= {*small_products, *routing}
    assert_same(ours, run(model, ids), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_a_convolutional_network_trains(format, small_products):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 3, stride=2, groups=4),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    ).to(memory_format=format)
    check_training(
        model, lambda model, x: model(x).square().mean(), sample(6, 3, 13, 13), small_products
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_network_trains(kind, small_products):
    check_training(
        kind(7, 9, 2, bidirectional=True),
        lambda model, x: model(x)[0].square().sum(),
        sample(5, 3, 7),
        small_products,
    )


@pytest.mark.parametrize("build", [llama, gpt2])
@pytest.mark.parametrize("beams", [1, 3])
def test_generate(build, beams, small_products):
    model, prompt = build().eval(), torch.randint(3, 99, (2, 7))
    options = {"max_new_tokens": 9, "do_sample": False, "pad_token_id": 0, "num_beams": beams}
    expected = model.generate(prompt, **options)
    with counting() as counts:
        tokens = model.to("weft").generate(prompt.to("weft"), **options)
    assert tokens.tolist() == expected.tolist()
    search = {"aten::topk"} if beams > 1 else set()
    assert set(counts.library_calls) <= small_products | search


def test_a_new_sequence_length_compiles_nothing():
    model = bert().bert.eval().to("weft")
    compiled = []
    for length in (33, 57, 41, 64, 48, 12, 200):
        with torch.no_grad(), counting() as counts:
            hidden = model(torch.randint(0, 99, (4, length)).to("weft")).last_hidden_state
            nn.functional.normalize(hidden.mean(1)).cpu()
        compiled.append(counts.kernels_compiled)
        assert set(counts.library_calls) <= ALWAYS_CALLED
    assert compiled[1:] == [0] * 6
