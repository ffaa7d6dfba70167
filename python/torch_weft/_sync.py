import torch

from . import _C


def sync(wait: bool = False) -> None:
    """Starts the pending work. With ``wait``, returns when all work is done.

    No program needs this for its results, but a timing does.
    """
    if wait:
        # By way of PyTorch's bindings, which give a kernel's error its Python type.
        torch.Stream(device="weft").synchronize()
    else:
        _C.flush()
