import tiny_transformers as tiny
import transformers


def keep_device():
    for device, number in (("weft", None), ("cpu", None), ("cpu", 0), ("weft", 0)):
        model = tiny.language_model().to(device)
        pipeline = transformers.pipeline(
            "text-generation", model, tokenizer=tiny.tokenizer(), device=number
        )
        expected = device if number is None else "weft"
        assert pipeline.device.type == model.device.type == expected


def load_onto_weft():
    ours = transformers.pipeline("text-generation", tiny.saved())
    theirs = transformers.pipeline("text-generation", "model", device="cpu")
    assert (ours.model.device.type, theirs.model.device.type) == ("weft", "cpu")
    options = {"max_new_tokens": 3, "do_sample": False}
    assert ours("a b c", **options) == theirs("a b c", **options)
