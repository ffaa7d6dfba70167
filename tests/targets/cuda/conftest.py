"""These tests are of the CUDA target alone: `make test-cuda` or `make test-emulated` runs them."""

from harness import ON_GPU

collect_ignore_glob = [] if ON_GPU else ["test_*.py"]
