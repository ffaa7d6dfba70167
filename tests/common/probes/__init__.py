"""For each patch of torch_weft/_patches, a program of the same name that fails without it."""

import contextlib
import importlib

import pytest
from torch_weft._patches import TABLE
from torch_weft._patches.host_tensors import admit_host_tensors

import torch

PATCHES = {row.name: row for row in TABLE}


def own_process(probe):
    """Marks a probe that leaves state behind. It costs two starts of Python."""
    probe.needs_own_process = True
    return probe


def find(name):
    subject, function = name.split(".")
    return getattr(importlib.import_module(f"{__name__}.{subject}"), function)


def fails_without_patch(name):
    torch.manual_seed(0)
    with PATCHES[name].lifted(), contextlib.suppress(Exception, pytest.fail.Exception):
        find(name)()
        return False
    return True


def passes_with_patch(name):
    admit_host_tensors(False)
    torch.manual_seed(0)
    find(name)()
    return set(PATCHES[name].outcomes.values()) == {None}
