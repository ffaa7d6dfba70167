import importlib.util

from harness import ON_GPU

# A machine with a GPU may have only what came with it.
if ON_GPU and not all(map(importlib.util.find_spec, ("peft", "lightning"))):
    collect_ignore = ["test_libraries.py"]
