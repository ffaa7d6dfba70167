import tiny_transformers as tiny
import torch
import transformers


def keep_loaded_callable():
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.saved(), device_map="auto")
    assert model.device.type == "weft"
    expected = tiny.language_model()(tiny.TOKENS).logits
    torch.testing.assert_close(model(tiny.TOKENS).logits, expected)


@tiny.own_state()
def follow_accelerate():
    trainer = tiny.trainer(tiny.language_model(), max_steps=1)
    trainer.train()
    assert trainer.args.device == trainer.model.device == torch.device("weft:0")


@tiny.own_state()
def admit_bfloat16():
    assert tiny.trainer(tiny.language_model(), bf16=True).accelerator.mixed_precision == "bf16"


@tiny.own_state()
def keep_trained_callable():
    model = tiny.language_model()
    expected = model(tiny.TOKENS).logits
    tiny.trainer(model)
    assert model.device.type == "weft"
    torch.testing.assert_close(model(input_ids=tiny.TOKENS).logits, expected)
    assert model(tiny.TOKENS.to("weft")).logits.device.type == "weft"


@tiny.own_state()
def save_generator():
    unbroken, resumed = tiny.language_model(dropout=0.5), tiny.language_model(dropout=0.5)
    tiny.trainer(unbroken, max_steps=2, save_steps=1).train()
    tiny.trainer(resumed, max_steps=2).train("run/checkpoint-1")
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


load_generator = save_generator


def keep_pipeline_device():
    for device, number in (("weft", None), ("cpu", None), ("cpu", 0), ("weft", 0)):
        model = tiny.language_model().to(device)
        pipeline = transformers.pipeline(
            "text-generation", model, tokenizer=tiny.tokenizer(), device=number
        )
        expected = device if number is None else "weft"
        assert pipeline.device.type == model.device.type == expected


def load_pipeline_onto_weft():
    ours = transformers.pipeline("text-generation", tiny.saved())
    theirs = transformers.pipeline("text-generation", "model", device="cpu")
    assert (ours.model.device.type, theirs.model.device.type) == ("weft", "cpu")
    options = {"max_new_tokens": 3, "do_sample": False}
    assert ours("a b c", **options) == theirs("a b c", **options)
