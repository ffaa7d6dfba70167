import fuzz
import pytest
from harness import ON_PJRT

#: On a plugin, each flush costs a compile.
COUNT = 3 if ON_PJRT else 50


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_random_programs_agree_with_eager(first):
    for seed in range(first, first + COUNT):
        report = fuzz.failure(seed)
        assert report is None, report


def test_shrinking_keeps_only_what_fails():
    lines = ["a = 1", "b = 2", "c = 3", "del b"]
    assert fuzz.shrink(lines, lambda shorter: "c = 3" in shorter) == ["c = 3"]
