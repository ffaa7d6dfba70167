import torch


def compile_with_weft():
    torch.compiler.reset()
    assert torch.compile(lambda x: x * 2 + 1)(torch.ones(2, device="weft")).tolist() == [3, 3]
