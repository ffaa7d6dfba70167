"""The tests of products again, for each older instruction set that this processor has too."""

import os
import pathlib
import platform
import subprocess
import sys

import pytest
from harness import cpu_only, run_python

pytestmark = [
    cpu_only,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86's features"),
]

FLAGS = set(pathlib.Path("/proc/cpuinfo").read_text().split())
OPS = pathlib.Path(__file__).parents[2] / "torch" / "ops"
#: Those whose results or counts depend on the tiles.
CHOSEN = (
    "16_bit or eagers_bits or integer or narrower or comes_back or odd_depth or four_bits"
    " or infinities or number_of_panels"
)


def passes(chosen, **environment):
    names = "products narrow_products packed_weights convolutions tile_epilogues attention"
    files = [str(OPS / f"test_{name}.py") for name in names.split()]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen,
        *files,
    ]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-1000:]


@pytest.mark.parametrize(
    ("needed", "hidden", "chosen"),
    [
        ("avx512f", "avx512f,avxvnni,amx-tile", CHOSEN + " or any_convolution or any_epilogue"),
        ("avx_vnni", "avx512f,amx-tile", "integer"),
        ("avx512_vnni", "avx512bf16,avx512vnni,amx-tile", CHOSEN),
        ("amx_bf16", "amx-tile", CHOSEN),
    ],
    ids=["AVX2", "AVX-VNNI", "AVX-512", "AVX-512 BF16"],
)
def test_products_without(needed, hidden, chosen):
    if needed not in FLAGS:
        pytest.skip("the other tests run it, or this processor lacks it")
    passes(chosen, WEFT_HIDE_FEATURES=hidden)


def test_hiding_a_feature_narrows_the_vectors():
    program = "from torch_weft._cli import main; import sys; sys.argv[1:] = ['info']; main()"
    assert (
        "128-bit vectors"
        in run_python(program, env=os.environ | {"WEFT_HIDE_FEATURES": "avx"}).stdout
    )


def test_an_unknown_feature_is_refused():
    done = run_python("import torch_weft", env=os.environ | {"WEFT_HIDE_FEATURES": "avx2,avx9"})
    assert done.returncode == 1
    assert "WEFT_HIDE_FEATURES names 'avx9'" in done.stderr
