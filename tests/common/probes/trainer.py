import tiny_transformers as tiny

import torch


@tiny.own_state()
def follow_accelerate():
    trainer = tiny.trainer(tiny.language_model(), max_steps=1)
    trainer.train()
    assert trainer.args.device == trainer.model.device == torch.device("weft:0")


@tiny.own_state()
def admit_bfloat16():
    assert tiny.trainer(tiny.language_model(), bf16=True).accelerator.mixed_precision == "bf16"


@tiny.own_state()
def keep_model_callable():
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
