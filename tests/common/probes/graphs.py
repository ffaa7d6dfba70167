import pytest
import tiny_transformers as tiny
import torch
from harness import counting


def refuse_host_steps():
    weight = torch.ones(3).to("weft").requires_grad_()
    weight.grad = torch.ones(3).to("weft")
    optimizer = torch.optim.Adam([weight])
    refusal = ""
    try:
        with torch.accelerator.Graph():
            optimizer.step()
    except RuntimeError as error:
        refusal = str(error)
    assert "capturable=True" in refusal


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
