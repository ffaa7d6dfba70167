import pytest
import torch
from harness import ON_GPU


@pytest.mark.skipif(not ON_GPU, reason="needs CUDA tensors")
def explain_backward():
    x = torch.ones(3).to("cuda").requires_grad_()
    for loss in ((x * 2).sum(), x.to("weft").sum()):
        with pytest.raises(RuntimeError, match="because importing torch_weft"):
            loss.backward()
