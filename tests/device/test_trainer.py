"""Hugging Face's Trainer, as in examples/trainer.py, with a tiny model."""

import runpy
from pathlib import Path

import pytest
import transformers
from accelerate.state import AcceleratorState
from harness import counting

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/trainer.py"))


def save_tiny_model(folder):
    phrases = EXAMPLE["SUBJECTS"], EXAMPLE["VERBS"], *EXAMPLE["VERDICTS"]
    words = sorted({word for group in phrases for word in " ".join(group).split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        initializer_range=0.5,
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)


def test_fine_tuning_gives_the_losses_of_the_cpu(tmp_path, monkeypatch):
    save_tiny_model(tmp_path)
    losses, counts = {}, {}
    for device in ("cpu", "weft"):
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", device)
        with counting() as counts[device]:
            losses[device] = EXAMPLE["fine_tune"](str(tmp_path))
        AcceleratorState._reset_state(reset_partial_state=True)
    assert losses["weft"] == pytest.approx(losses["cpu"], rel=1e-4)
    assert counts["cpu"].ops_recorded == 0
    assert counts["weft"].kernels_launched > 20 * len(losses["weft"]) > 400
