import gc
from typing import TypeVar

_Holder = TypeVar("_Holder")


def instances_of(kind: type[_Holder]) -> list[_Holder]:
    """Only the collector knows which modules and optimizers hold a parameter."""
    return [found for found in gc.get_objects() if issubclass(type(found), kind)]
