import faulthandler
import os
import resource

from harness import cpu_only

import torch


@cpu_only
def swap_on_host():
    x = torch.tensor([1, 2], dtype=torch.int16).to("weft")
    # Without the patch it crashes.
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            x.untyped_storage().byteswap(x.dtype)
            os._exit(x.tolist() != [256, 512])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
