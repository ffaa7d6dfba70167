"""The models and their inputs."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE = "llama1b"
PUBLISHED = {
    "bert": "google-bert/bert-base-uncased",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet50": "microsoft/resnet-50",
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
#: Those that are not published have random weights.
WORKLOADS = ["bert", "minilm", "resnet50", "mobilenetv2", "smollm", LARGE]
ENCODERS = {"bert": 128, "minilm": 16}  # tokens
PROMPT, DECODED = 128, 32  # a language model's tokens
#: How many given tokens follow the prompt, before the logits that are compared.
LANGUAGE_MODELS = {"smollm": DECODED, LARGE: 2}
TEXT = "The weaver passes the weft over and under the warp, and the cloth grows row by row. " * 10
#: TinyLlama-1.1B's.
LARGE_SIZES = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
#: The large model's vocabulary starts with these, and then has a token for each byte.
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]

Array = NDArray[Any]
Model = Any


def exact_type(name: str) -> str:
    """The type of the eager run that errors are measured against."""
    return "bf16" if name == LARGE else "f32"


def large_model_folder(cache: Path) -> Path:
    import torch
    import transformers as hf

    folder, partial = cache / LARGE, cache / f"partial-{LARGE}"
    if not folder.exists():
        torch.manual_seed(0)
        config = hf.LlamaConfig(**LARGE_SIZES, eos_token_id=None)  # so that it never stops early
        shutil.rmtree(partial, ignore_errors=True)
        hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(partial)
        partial.rename(folder)
    return folder


def model_class(name: str) -> Model:
    """Imports what the model needs."""
    import transformers as hf

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    if name in LANGUAGE_MODELS:
        return hf.LlamaForCausalLM
    if name in ENCODERS:
        return hf.BertModel
    if name == "resnet50":
        return hf.ResNetForImageClassification
    return hf.MobileNetV2ForImageClassification


def load(name: str, kind: str, cache: Path) -> Model:
    """The model on the CPU, in "f32" or "bf16"."""
    import torch

    architecture = model_class(name)
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[kind]
    if name in LANGUAGE_MODELS:
        source = large_model_folder(cache) if name == LARGE else PUBLISHED[name]
        return architecture.from_pretrained(source, dtype=dtype)
    if name in PUBLISHED:
        options = {"add_pooling_layer": False} if name in ENCODERS else {}
        return architecture.from_pretrained(PUBLISHED[name], **options).to(dtype)
    torch.manual_seed(0)
    model = architecture(architecture.config_class(num_labels=1000, tf_padding=False))
    for weight in model.parameters():
        if weight.dim() > 1:  # with the default, the activations vanish
            torch.nn.init.normal_(weight, std=(1.5 / weight[0].numel()) ** 0.5)
    return model.eval().to(dtype)


def example(name: str) -> Array:
    """The input of a model that is not a language model."""
    random = np.random.default_rng(0)
    if name in ENCODERS:
        return random.integers(1000, 30000, (1, ENCODERS[name]))
    return random.standard_normal((1, 3, 224, 224), np.float32)


def given_text(name: str) -> tuple[str, list[int]]:
    """A language model's prompt and the tokens that follow it, as text and as ids."""
    count = PROMPT + LANGUAGE_MODELS[name]
    if name == LARGE:
        text = TEXT.replace(" ", "_")[:count]  # llama.cpp would spell a space in three bytes
        return text, [len(SPECIAL_TOKENS) + byte for byte in text.encode()]
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(PUBLISHED[name])
    ids = tokenizer(TEXT).input_ids[:count]
    return tokenizer.decode(ids), ids
