"""With this folder on PYTHONPATH, each Python process has the emulated GPUs.

WEFT_EMULATOR names the folder in which the emulator was built.
"""

import ctypes
import os
import pathlib

folder = pathlib.Path(os.environ["WEFT_EMULATOR"])
ctypes.CDLL(folder / "libcuda.so.1", mode=ctypes.RTLD_GLOBAL)
ctypes.CDLL(folder / "libnvrtc.so.13")
backend = ctypes.CDLL(folder / "libweft_emulated_torch.so")

import torch  # noqa: E402

backend.install()
torch.cuda._lazy_init = lambda: None
