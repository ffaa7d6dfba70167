import psutil
import tiny_transformers as tiny
import transformers
from accelerate import dispatch_model, infer_auto_device_map
from accelerate.utils import get_max_memory
from harness import cpu_only

import torch


@cpu_only
def count_memory_once():
    budgets = get_max_memory()
    assert 0 < sum(budgets.values()) < 1.5 * psutil.virtual_memory().available
    assert 0 in budgets


def keep_model_callable():
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.saved(), device_map="auto")
    assert model.device.type == "weft"
    expected = tiny.language_model()(tiny.TOKENS).logits
    torch.testing.assert_close(model(tiny.TOKENS).logits, expected)


def keep_dispatched_callable():
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 2)), torch.ones(3)
    expected = model(x)
    model = dispatch_model(model, infer_auto_device_map(model))
    assert model[0].weight.device.type == "weft"
    torch.testing.assert_close(model(x), expected)
