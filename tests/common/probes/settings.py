import torch
import torch_weft as weft
from harness import counting


def _has_run_a_call_before(change):
    x = torch.ones(2, 2).to("weft")
    with counting():
        product = x @ x
        change()
        assert weft.metrics().library_calls == {"aten::mm": 1}
    assert product.sum().item() == 8


def wait_in_setters():
    _has_run_a_call_before(lambda: torch.set_float32_matmul_precision("highest"))


def wait_in_properties():
    # PyTorch's own test helpers freeze the flags.
    with torch.backends.__allow_nonbracketed_mutation():
        _has_run_a_call_before(lambda: setattr(torch.backends.mkldnn, "enabled", True))
