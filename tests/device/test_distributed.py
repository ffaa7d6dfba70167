"""Real processes on loopback. The cases are in other modules, which each rank runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import collective_cases
import pytest
import ranks
import sharding_cases

HERE = Path(__file__).parent


def names_in(module, *prefixes):
    return [name for name in vars(module) if name.startswith(prefixes)]


COLLECTIVES = names_in(collective_cases, "case_", "last_case_")
OF_FOUR, OF_TWO = (names_in(sharding_cases, prefix) for prefix in ("four_", "two_"))


@pytest.fixture(scope="module")
def collectives(tmp_path_factory):
    return ranks.run(collective_cases, 2, tmp_path_factory.mktemp("ranks"), *COLLECTIVES)


@pytest.fixture(scope="module")
def sharding(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return ranks.run(sharding_cases, 4, folder, *OF_FOUR) | ranks.run(
        sharding_cases, 2, folder, *OF_TWO
    )


@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives(collectives, name):
    assert not collectives[name], collectives[name]


@pytest.mark.parametrize("name", OF_FOUR + OF_TWO)
def test_sharding(sharding, name):
    assert not sharding[name], sharding[name]


def output_of(*arguments):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, "-m", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_pytorch_xlas_names_for_several_devices():
    assert output_of("torch_weft", "run", "--xla", HERE / "xla_ranks.py") == "both are done\n"


def test_torchrun_starts_the_example():
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    output = output_of(
        "torch.distributed.run",
        *loopback,
        "--nproc-per-node=2",
        HERE.parents[1] / "examples/sharding.py",
    )
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 5
    assert losses[-1] < losses[0] / 3
