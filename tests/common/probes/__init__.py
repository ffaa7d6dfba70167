"""For each patch of torch_weft/_patches, a program of the same name that fails without it."""

import contextlib
import importlib

import pytest
import torch
from torch_weft._patches import TABLE
from torch_weft._patches.host_tensors import admit_host_tensors

#: A patch has a row for each thing that it wraps.
PATCHES = {row.name: [other for other in TABLE if other.change is row.change] for row in TABLE}


def own_process(probe):
    """Marks a probe that leaves state behind. It costs two starts of Python."""
    probe.needs_own_process = True
    return probe


def find(name):
    subject, function = name.split(".")
    return getattr(importlib.import_module(f"{__name__}.{subject}"), function)


@contextlib.contextmanager
def lifted(row):
    """A block in which the library is as it would be without this row."""
    row.is_lifted = True
    while row.undos:
        row.undos.pop()()
    try:
        yield
    finally:
        row.is_lifted = False
        for name in list(row.outcomes) if row.attribute is None else ():
            row.apply(name)


def fails_without_patch(name):
    """Whichever one of its rows is lifted."""
    for row in PATCHES[name]:
        admit_host_tensors(False)
        torch.manual_seed(0)
        with lifted(row), contextlib.suppress(Exception, pytest.fail.Exception):
            find(name)()
            return False
    return True


def passes_with_patch(name):
    admit_host_tensors(False)
    torch.manual_seed(0)
    find(name)()
    return all(set(row.outcomes.values()) == {None} for row in PATCHES[name])
