"""Transformers' own models train and generate as in eager, with no operator on the host."""

import copy

import pytest
import torch
import transformers as hf
from harness import assert_same, counting

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def text():
    ids = torch.randint(2, 50, (2, 12))
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.clone()}


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(2, (4,))}


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_key_value_heads=2, **SIZES))


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(vocab_size=50, dropout_rate=0.0, decoder_start_token_id=0, **sizes)
    return hf.T5ForConditionalGeneration(config)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetForImageClassification(config)


MODELS = {
    "bert": (lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=50, **SIZES, **NO_DROPOUT)), text),
    "llama": (llama, text),
    "t5": (t5, text),
    "resnet": (resnet, images),
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=32, **SIZES)), images),
}


def train(model, batches, device):
    """Yields each step's loss."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**{name: value.to(device) for name, value in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        yield loss.detach()


@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    make, batch = MODELS[name]
    model, batches = make(), [batch() for _ in range(5)]
    ours = copy.deepcopy(model).to("weft")
    steps = train(ours, batches, "weft")
    for number, expected in enumerate(train(model, batches, "cpu")):
        with counting() as counts:
            assert_same(next(steps), expected)
        assert not counts.library_calls
        assert number < 3 or counts.kernels_compiled == 0, counts.compiles
    assert_same(list(ours.state_dict().values()), list(model.state_dict().values()))


@pytest.mark.parametrize("name", MODELS)
def test_training_in_bfloat16_stays_on_the_device(name):
    make, batch = MODELS[name]
    model = make().bfloat16()
    given = {k: v.bfloat16() if v.is_floating_point() else v for k, v in batch().items()}
    with counting() as counts:
        loss = next(train(copy.deepcopy(model).to("weft"), [given], "weft"))
    assert not counts.library_calls
    assert_same(loss.bfloat16(), model(**given).loss.detach().bfloat16())


@pytest.mark.parametrize("make", [llama, t5])
@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"cache_implementation": "static"}], ids=str
)
def test_generation(make, options):
    model, prompt = make().eval(), torch.randint(2, 50, (1, 5))
    options = options | {"max_new_tokens": 4, "min_new_tokens": 4, "disable_compile": True}
    expected = model.generate(prompt, **options)
    with counting() as counts:
        assert_same(model.to("weft").generate(prompt.to("weft"), **options), expected)
    assert not counts.library_calls


def test_sampling_stays_on_the_device():
    model, prompt = llama().eval().to("weft"), torch.randint(2, 50, (1, 5)).to("weft")
    with counting() as counts:
        model.generate(prompt, max_new_tokens=2, do_sample=True, top_k=9, top_p=0.9)
    assert not counts.library_calls


@torch.no_grad()
def test_decoding_with_a_static_cache_compiles_nothing_after_its_third_step():
    def decode(model, token):
        cache = hf.StaticCache(model.config, max_cache_len=16)
        for _ in range(8):
            token = model(token, past_key_values=cache).logits[:, -1:].argmax(-1)
            yield token.item()

    model, prompt = llama().eval(), torch.randint(2, 50, (1, 5))
    steps = decode(copy.deepcopy(model).to("weft"), prompt.to("weft"))
    for number, expected in enumerate(decode(model, prompt)):
        with counting() as counts:
            assert next(steps) == expected
        assert not counts.library_calls
        assert number < 3 or counts.kernels_compiled == 0, counts.compiles
