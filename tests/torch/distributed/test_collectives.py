"""Real processes on loopback, each of which runs collective_cases.py."""

import collective_cases
import pytest
import ranks
from harness import EMULATED, ON_GPU

CASES = ranks.names_in(collective_cases, "case_")
# NCCL notices a dead peer only at its timeout, and then ends the process.
if EMULATED or not ON_GPU:
    CASES += ranks.names_in(collective_cases, "last_case_")


@pytest.fixture(scope="module")
def collectives(tmp_path_factory):
    return ranks.run(collective_cases, 2, tmp_path_factory.mktemp("ranks"), *CASES)


@pytest.mark.parametrize("name", CASES)
def test_collectives(collectives, name):
    assert not collectives[name], collectives[name]
