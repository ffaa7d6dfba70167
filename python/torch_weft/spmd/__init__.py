"""Sharding by annotation, on PyTorch's DTensor."""

from ._annotation import mark_sharding
from ._mesh import Mesh
from ._visualize import visualize

__all__ = ["Mesh", "mark_sharding", "visualize"]
