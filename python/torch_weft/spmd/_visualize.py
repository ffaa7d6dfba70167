import itertools
from typing import TextIO

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate


def _indices(tensor: DTensor, coordinate: tuple[int, ...]) -> list[torch.Tensor]:
    """For each dimension, those that the rank at this place in the mesh holds."""
    held = [torch.arange(size, device="cpu") for size in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if isinstance(placement, Partial | Replicate):
            continue
        dim, count = placement.dim, tensor.device_mesh.size(axis)  # type: ignore[attr-defined]
        line = held[dim].view(*[1] * dim, -1) if len(held[dim]) else held[dim][(None,) * dim]
        pieces, _ = placement._split_tensor(line, count, with_padding=False)  # type: ignore[attr-defined]
        held[dim] = pieces[coordinate[axis]].flatten()
    return held


def _ranges(indices: torch.Tensor) -> tuple[tuple[int, int], ...]:
    runs = indices.tensor_split((indices.diff() != 1).nonzero().flatten() + 1)
    return tuple((int(run[0]), int(run[-1]) + 1) for run in runs)


def _label(ranges: tuple[tuple[int, int], ...]) -> str:
    return ",".join(f"{start}:{end}" for start, end in ranges)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+"
    lines = [rule]
    for row in rows:
        lines += ["| " + " | ".join(map(str.ljust, row, widths)) + " |", rule]
    return lines


def visualize(tensor: torch.Tensor, file: TextIO | None = None) -> str:
    """Prints to ``file`` and returns a table of which rank holds what. It reads no values.

    Its columns are along the last dimension of ``tensor``, and its rows along the others.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"visualize takes a tensor, not {type(tensor).__name__}")
    if not isinstance(tensor, DTensor):
        print(text := f"{list(tensor.shape)}, not sharded: every rank holds all of it", file=file)
        return text
    mesh = tensor.device_mesh.mesh
    holders: dict[tuple[tuple[tuple[int, int], ...], ...], list[str]] = {}
    idle = []
    for coordinate in itertools.product(*map(range, mesh.shape)):
        rank, held = str(int(mesh[coordinate])), _indices(tensor, coordinate)
        if all(len(indices) for indices in held):
            holders.setdefault(tuple(map(_ranges, held)), []).append(rank)
        else:
            idle.append(rank)

    lefts = sorted({region[:-1] for region in holders})
    tops = sorted({region[-1:] for region in holders})
    rows = [["", *(" ".join(map(_label, top)) for top in tops)]]
    for left in lefts:
        cells = ["rank " + ", ".join(holders[left + top]) for top in tops]
        rows.append([" x ".join(map(_label, left)), *cells])
    lines = [f"{list(tensor.shape)}, placed as {tensor.placements}", *_table(rows)]
    if idle:
        lines.append(f"nothing on rank {', '.join(idle)}")
    if any(placement.is_partial() for placement in tensor.placements):
        lines.append("the values are partial: they have yet to be combined across ranks")
    print(text := "\n".join(lines), file=file)
    return text
