import os
import pathlib
from dataclasses import dataclass
from typing import TextIO

import torch

from . import _C


@dataclass(frozen=True, repr=False)
class Explanation:
    """Pending work, as ``text`` and as a drawing in ``svg``. A notebook shows the drawing."""

    text: str
    svg: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Explanation of {self.text.count(chr(10) + 'Step ')} steps>"

    def _repr_svg_(self) -> str:
        return self.svg


def explain(
    *tensors: torch.Tensor, svg: str | os.PathLike[str] | None = None, file: TextIO | None = None
) -> Explanation:
    """Prints and returns the pending graph behind ``tensors``, and the kernels it would become.

    With no tensors, it explains all pending work. Nothing is flushed or compiled. ``svg`` names a
    file for the drawing, and ``file`` is as for ``print``.
    """
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"explain takes tensors, but got {type(tensor).__name__}")
        if tensor.device.type != "weft":
            raise ValueError(f"explain takes tensors on weft, but got one on {tensor.device}")
    explanation = Explanation(*_C.explain(tensors))
    if svg is not None:
        pathlib.Path(svg).write_text(explanation.svg, encoding="utf-8")
    print(explanation, end="", file=file)
    return explanation
