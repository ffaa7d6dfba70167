import torch
import torch_weft as weft


def act_as_numbers():
    x = torch.arange(9.0).to("weft")
    with weft.lazy_sizes():
        size = x[x * 2 > 7].shape[0]
        assert (f"{size:2d}", {size: "found"}[5]) == (" 5", "found")
