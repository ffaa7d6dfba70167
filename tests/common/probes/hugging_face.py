"""Each probe imports its own library, since a machine with a GPU may lack the others."""

import pytest
import torch


def admit_to_kernelize():
    import kernels

    model, mode = torch.nn.Linear(2, 2).to("weft"), kernels.Mode.TRAINING
    assert kernels.kernelize(model, device="weft", mode=mode) is model
    with pytest.raises(ValueError, match="Unsupported device type 'nonsense'"):
        kernels.kernelize(model, device="nonsense", mode=mode)


def start_adapters_on_host():
    import peft

    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["0"])).save_pretrained("adapter")
    assert {tensor.device.type for tensor in peft.load_peft_weights("adapter").values()} == {"cpu"}


def embed_on_weft():
    import tiny_transformers as tiny
    from sentence_transformers import SentenceTransformer

    ours, theirs = (SentenceTransformer(tiny.saved(), device=device) for device in (None, "cpu"))
    assert ours.device.type == "weft"
    torch.testing.assert_close(ours.encode(["a b", "c d e"]), theirs.encode(["a b", "c d e"]))


def open_tensors_onto_weft():
    import safetensors.torch

    safetensors.torch.save_file({"w": torch.arange(3.0)}, "file")
    loaded = safetensors.torch.load_file("file", device="weft")["w"]
    assert (loaded.device.type, loaded.tolist()) == ("weft", [0, 1, 2])
