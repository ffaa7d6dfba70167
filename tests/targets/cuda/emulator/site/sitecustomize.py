"""With this folder on PYTHONPATH, each Python process has the emulated GPUs.

WEFT_EMULATOR names the folder in which the emulator was built.
"""

import ctypes
import os
import pathlib
import sys
import types

folder = pathlib.Path(os.environ["WEFT_EMULATOR"])
ctypes.CDLL(folder / "libcuda.so.1", mode=ctypes.RTLD_GLOBAL)
ctypes.CDLL(folder / "libnvrtc.so.13")
backend = ctypes.CDLL(folder / "libweft_emulated_torch.so")

import torch  # noqa: E402

backend.install()
torch.cuda._lazy_init = lambda: None
torch.cuda.get_device_properties = lambda index: types.SimpleNamespace(uuid=f"emulated {index}")
sys.path.append(str(folder))


def nccl(store, rank, size, options):
    import weft_emulated_nccl

    gloo = torch.distributed.ProcessGroupGloo(store, rank, size, options._timeout)
    return weft_emulated_nccl.over(gloo)


nccl.Options = types.SimpleNamespace
torch.distributed.ProcessGroupNCCL = nccl
