import peft

import torch


def start_on_host():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["0"])).save_pretrained("adapter")
    assert {tensor.device.type for tensor in peft.load_peft_weights("adapter").values()} == {"cpu"}
