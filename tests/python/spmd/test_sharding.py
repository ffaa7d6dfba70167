"""Real processes on loopback, each of which runs sharding_cases.py."""

import re
from pathlib import Path

import pytest
import ranks
import sharding_cases

OF_FOUR, OF_TWO = (ranks.names_in(sharding_cases, prefix) for prefix in ("four_", "two_"))


@pytest.fixture(scope="module")
def sharding(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return ranks.run(sharding_cases, 4, folder, *OF_FOUR) | ranks.run(
        sharding_cases, 2, folder, *OF_TWO
    )


@pytest.mark.parametrize("name", OF_FOUR + OF_TWO)
def test_sharding(sharding, name):
    assert not sharding[name], sharding[name]


def test_torchrun_starts_the_example():
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = Path(__file__).parents[3] / "examples/sharding.py"
    output = ranks.output_of("torch.distributed.run", *loopback, "--nproc-per-node=2", example)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 5
    assert losses[-1] < losses[0] / 3
