"""Choosing a target, where there is no GPU to choose."""

import os
import re
import subprocess
import sys

import pytest
from harness import EMULATED, ON_GPU, run_python


def environment(target):
    others = {name: value for name, value in os.environ.items() if name != "WEFT_TARGET"}
    return (
        others | {"CUDA_VISIBLE_DEVICES": ""} | ({} if target is None else {"WEFT_TARGET": target})
    )


def info(env):
    command = [sys.executable, "-m", "torch_weft", "info"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)


NO_CUDA = "WEFT_TARGET is cuda, but (this PyTorch was built without CUDA|PyTorch sees no GPU)"


@pytest.mark.skipif(EMULATED, reason="the emulated GPUs cannot be hidden")
@pytest.mark.parametrize(
    ("target", "message"),
    [("cuda", NO_CUDA), ("tpu", "WEFT_TARGET must be cpu, cuda or pjrt, but it is 'tpu'")],
)
def test_a_target_that_cannot_be_used_is_a_clear_error(target, message):
    result = run_python(
        """
        import torch, torch_weft
        print(torch.weft.is_available(), torch.ones(2).sum().item())
        torch.ones(2).to("weft")
        """,
        env=environment(target),
    )
    assert (result.returncode, result.stdout) == (1, "False 2.0\n")
    assert re.search(f"RuntimeError: {message}", result.stderr)
    result = info(environment(target))
    assert result.returncode == 1
    assert re.search(f"target   none\nbecause  {message}", result.stdout)


@pytest.mark.parametrize(
    ("target", "reason"), [(None, "WEFT_TARGET is not set"), ("cpu", "WEFT_TARGET is cpu")]
)
def test_info_says_why_it_is_the_cpu(target, reason):
    assert re.search(f"target   cpu: .*\nbecause  {reason}", info(environment(target)).stdout)


@pytest.mark.skipif(not ON_GPU, reason="needs the CUDA target")
def test_info_names_the_gpu():
    pattern = r"target   cuda: .+ \(sm_\d+\), with NVRTC \d+\.\d+\nbecause  WEFT_TARGET is cuda"
    assert re.search(pattern, info(os.environ).stdout)
