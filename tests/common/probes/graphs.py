import pytest
import tiny_transformers as tiny
import torch
import torch_weft as weft
from harness import counting


def refusal_of(kind, **options):
    weight = torch.ones(3).to("weft").requires_grad_()
    weight.grad = torch.ones(3).to("weft")
    optimizer = kind([weight], **options)
    try:
        with torch.accelerator.Graph():
            optimizer.step()
    except RuntimeError as error:
        return str(error)
    return ""


def refuse_host_steps():
    assert "capturable=True" in refusal_of(torch.optim.Adam)


def refuse_host_decay():
    assert "lr_decay" in refusal_of(torch.optim.Adagrad, lr_decay=0.1)


def report_capture():
    model = tiny.language_model().to("weft")
    weft.export(lambda ids: model(ids, use_cache=False).logits, tiny.TOKENS)


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="PyTorch has no graphs yet")
def replay_decoding():
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "cache_implementation": "static"}
    expected = tiny.language_model().generate(tiny.TOKENS, **options)
    with counting() as counts:
        tokens = tiny.language_model().to("weft").generate(tiny.TOKENS.to("weft"), **options)
    assert tokens.tolist() == expected.tolist()
    assert counts.replays == 4


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="PyTorch has no graphs yet")
def decode_without_dynamo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "compile", None)
        replay_decoding()
