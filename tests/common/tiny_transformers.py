"""Small models and runs of Hugging Face's libraries, which download nothing."""

import contextlib
import os
from unittest import mock

import torch
import transformers
from accelerate.state import AcceleratorState

WORDS = ["<pad>", "<unk>", *"abcdefghijklmnop"]
TOKENS = torch.arange(2, 10)[None]


def language_model(dropout=0.0, words=WORDS):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_dropout=dropout,
        initializer_range=0.3,
        tie_word_embeddings=True,
        pad_token_id=0,
    )
    return transformers.LlamaForCausalLM(config)


def tokenizer(words=WORDS):
    from tokenizers import Tokenizer, models, pre_tokenizers

    splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>")


def saved(folder="model", words=WORDS):
    language_model(words=words).save_pretrained(folder)
    tokenizer(words).save_pretrained(folder)
    return str(folder)


@contextlib.contextmanager
def own_state(**variables):
    """Accelerate keeps its device and its precision for the rest of the process."""
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        with mock.patch.dict(os.environ, variables):
            yield
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def trainer(model, folder="run", **options):
    rows = [dict.fromkeys(("input_ids", "labels"), TOKENS[0] + n) for n in range(8)]
    options = {"max_steps": 4, "per_device_train_batch_size": 2, "learning_rate": 0.01} | options
    arguments = transformers.TrainingArguments(str(folder), disable_tqdm=True, **options)
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
