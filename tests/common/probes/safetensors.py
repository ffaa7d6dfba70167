import safetensors.torch

import torch


def open_onto_weft():
    safetensors.torch.save_file({"w": torch.arange(3.0)}, "file")
    loaded = safetensors.torch.load_file("file", device="weft")["w"]
    assert (loaded.device.type, loaded.tolist()) == ("weft", [0, 1, 2])
