"""Published models give eager's outputs. The first run downloads about 2 GB from Hugging Face."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from harness import assert_same, counting

SENTENCES = ["The weaver passes the weft over and under the warp.", "Paris is the capital of"]


def text(name, prefix="", **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    return dict(tokenizer([prefix + s for s in SENTENCES], padding=True, return_tensors="pt"))


def image(name):
    coarse = torch.randn(2, 3, 14, 14)
    return {"pixel_values": torch.nn.functional.interpolate(coarse, 224, mode="bilinear")}


def sound(name):
    seconds = torch.arange(32_000) / 16_000
    chirp = (2000 * seconds**2).sin() * (9 * seconds).sin()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return dict(extractor(chirp.numpy(), sampling_rate=16_000, return_tensors="pt"))


MODELS = {
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", text),
    "openai-community/gpt2": (
        "AutoModelForCausalLM",
        lambda name: text(name, pad_token="<|endoftext|>", padding_side="left"),
    ),
    "google-t5/t5-small": (
        "AutoModelForSeq2SeqLM",
        lambda name: text(name, "translate English to German: "),
    ),
    "microsoft/resnet-50": ("AutoModelForImageClassification", image),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", image),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", sound),
}


@torch.no_grad()
def outputs(model, inputs):
    inputs = {key: value.to(model.device) for key, value in inputs.items()}
    prompt = {}
    if model.config.is_encoder_decoder:
        shape = (len(inputs[model.main_input_name]), 3)
        start = model.config.decoder_start_token_id
        prompt["decoder_input_ids"] = torch.full(shape, start, device=model.device)
    results = [model(**inputs, **prompt).logits]
    if model.can_generate():
        results += [model.generate(**inputs, max_new_tokens=12, num_beams=n) for n in (1, 2)]
    return results


@pytest.mark.parametrize("name", MODELS)
def test_matches_eager(name):
    torch.manual_seed(0)
    kind, make_inputs = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(name)
    inputs = make_inputs(name)
    expected = outputs(model, inputs)
    with counting() as counts:
        actual = outputs(model.to("weft"), inputs)
    assert {result.device.type for result in actual} == {"weft"}
    assert_same(actual[0], expected[0], rtol=1e-4, atol=1e-3)
    assert [tokens.tolist() for tokens in actual[1:]] == [t.tolist() for t in expected[1:]]
    assert counts.kernels_launched > 20


def start_chat(*arguments):
    command = [sys.executable, Path(__file__).parents[2] / "examples/chat.py", *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes)


def test_chat_replies_as_eager_does_until_its_input_ends():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    eager = transformers.pipeline("text-generation", name, device="cpu", dtype=torch.float32)
    messages, chat = ["My name is Ada.", "What is my name?"], []
    for message in messages:
        chat.append({"role": "user", "content": message})
        chat = eager(chat, max_new_tokens=12, do_sample=False)[0]["generated_text"]
    with start_chat("--weights", "float32", "--max-tokens", "12") as process:
        replies, log = process.communicate("\n\n".join(messages))
    assert process.returncode == 0, log
    assert replies == "".join(turn["content"] + "\n" for turn in chat[1::2])
    assert log.count("tokens/s") == len(messages)


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
def test_chat_answers_with_narrow_weights(weights):
    question = "What is the capital of France?"
    with start_chat("--weights", weights, "--max-tokens", "12", question) as process:
        reply, log = process.communicate()
    assert process.returncode == 0, log
    assert "Paris" in reply


def test_chat_streams_and_ends_cleanly_when_interrupted():
    with start_chat("Write a long story about a weaver.") as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, log = process.communicate()
    assert process.returncode == 0, log
    assert "tokens/s" not in log, "the reply had ended before its first word came"
    assert "Traceback" not in log
