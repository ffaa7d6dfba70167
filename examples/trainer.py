"""Fine-tunes a classifier with Hugging Face's Trainer, on the device that Accelerate is given.

    ACCELERATE_TORCH_DEVICE=weft python examples/trainer.py [model name or folder]

The default model is downloaded from Hugging Face.
"""

import itertools
import sys
import tempfile

import torch_weft as weft
import transformers

SUBJECTS = ["the film", "this book", "our dinner", "the concert", "that hotel", "the lecture"]
VERBS = ["was", "seemed", "turned out"]
#: By label.
VERDICTS = [["dull", "awful", "a waste of time"], ["superb", "lovely", "a real delight"]]


def fine_tune(name: str) -> list[float]:
    """Returns the loss at each step, and then the loss on reviews that it was not trained on."""
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    reviews = [
        {**tokenizer(" ".join(words)), "label": label}
        for subject in SUBJECTS
        for label, verdicts in enumerate(VERDICTS)
        for words in itertools.product([subject], VERBS, verdicts)
    ]
    held_out = len(reviews) // len(SUBJECTS)
    with tempfile.TemporaryDirectory() as checkpoints:
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(
                checkpoints, num_train_epochs=2, logging_steps=1, disable_tqdm=True
            ),
            train_dataset=reviews[held_out:],
            eval_dataset=reviews[:held_out],
            processing_class=tokenizer,
        )
        trainer.train()
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return [*losses, trainer.evaluate()["eval_loss"]]


if __name__ == "__main__":
    fine_tune(sys.argv[1] if len(sys.argv) > 1 else "google-bert/bert-base-uncased")
    print(weft.metrics())
