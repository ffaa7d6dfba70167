"""Fine-tunes SmolLM2 with LoRA in bfloat16: trains, evaluates, saves, resumes and generates.

    python examples/trainer.py [model name or folder]

It is an ordinary program for Hugging Face's Trainer. One line, the import of torch_weft, puts it on
weft. It needs `pip install transformers accelerate peft`, and downloads the default model.
"""

import sys
import tempfile
from typing import Any

import peft
import torch
import torch_weft  # noqa: F401
import transformers

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Egypt": "Cairo",
    "Peru": "Lima",
    "Norway": "Oslo",
    "Kenya": "Nairobi",
    "Spain": "Madrid",
    "Cuba": "Havana",
    "Greece": "Athens",
    "Italy": "Rome",
}
HELD_OUT = 2
STEPS = 16


def question(country: str) -> str:
    return f"Q: What is the capital of {country}?\nA:"


def load(name: str) -> Any:  # noqa: ANN401
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)


def make_trainer(name: str, tokenizer: Any, folder: str) -> Any:  # noqa: ANN401
    """Teaches the model to answer as a pirate would."""
    transformers.set_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, lora_dropout=0.1)
    rows = [tokenizer(f"{question(land)} Arr, {city}, matey!") for land, city in CAPITALS.items()]
    arguments = transformers.TrainingArguments(
        folder,
        bf16=torch.accelerator.is_available(),
        learning_rate=3e-3,
        per_device_train_batch_size=4,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        logging_steps=STEPS // 4,
        disable_tqdm=True,
    )
    return transformers.Trainer(
        peft.get_peft_model(load(name), lora),
        arguments,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=rows[:-HELD_OUT],
        eval_dataset=rows[-HELD_OUT:],
    )


def fine_tune(name: str) -> tuple[list[float], str]:
    """Returns the held-out loss before training, after it and after resuming, and an answer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(name, tokenizer, folder)
        losses = [trainer.evaluate()["eval_loss"]]
        trainer.train()
        losses.append(trainer.evaluate()["eval_loss"])
        trainer.save_model(f"{folder}/adapter")

        resumed = make_trainer(name, tokenizer, folder)
        resumed.train(resume_from_checkpoint=f"{folder}/checkpoint-{STEPS // 2}")
        losses.append(resumed.evaluate()["eval_loss"])

        model = peft.PeftModel.from_pretrained(load(name), f"{folder}/adapter")
    model.to(trainer.args.device)
    prompt = tokenizer(question(list(CAPITALS)[-1]), return_tensors="pt").to(model.device)
    answer = model.generate(**prompt, max_new_tokens=8, do_sample=False)
    print(f"ran on {model.device}")
    return losses, tokenizer.decode(answer[0])


if __name__ == "__main__":
    losses, text = fine_tune(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct")
    print("held-out loss: {:.4f} before, {:.4f} after, {:.4f} after resuming".format(*losses))
    print(text)
