import tiny_transformers as tiny
from sentence_transformers import SentenceTransformer

import torch


def default_to_weft():
    ours, theirs = (SentenceTransformer(tiny.saved(), device=device) for device in (None, "cpu"))
    assert ours.device.type == "weft"
    torch.testing.assert_close(ours.encode(["a b", "c d e"]), theirs.encode(["a b", "c d e"]))
