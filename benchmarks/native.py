"""Builds the C files beside this one, for the processor that it runs on."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path


def compiled(name: str) -> ctypes.CDLL:
    source = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/{source.stem}.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)
