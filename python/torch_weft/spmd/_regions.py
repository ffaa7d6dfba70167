"""Where a tensor's elements lie in its storage."""

from typing import NamedTuple

import torch


class Region(NamedTuple):
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def like(tensor: torch.Tensor) -> "Region":
        offset = int(tensor.storage_offset())
        return Region(tensor.dtype, offset, tuple(tensor.shape), tensor.stride())

    def of(self, storage: torch.UntypedStorage) -> torch.Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, self.offset, self.shape, self.strides)

    def alias(self, storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
        """Conjugated or negated if `like` is."""
        tensor = self.of(storage)
        torch._C._set_conj(tensor, like.is_conj())
        torch._C._set_neg(tensor, like.is_neg())
        return tensor

    def _bytes(self) -> range:
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        size = self.dtype.itemsize
        return range(self.offset * size, (self.offset + last + 1) * size)

    def _marks(self, marks: torch.Tensor, start: int) -> torch.Tensor:
        size = self.dtype.itemsize
        strides = [step * size for step in self.strides]
        return marks.as_strided([*self.shape, size], [*strides, 1], self.offset * size - start)

    def overlaps(self, other: "Region | None") -> bool:
        if other is None or 0 in self.shape or 0 in other.shape:
            return False
        mine, theirs = self._bytes(), other._bytes()
        if mine.start == theirs.start:
            return True
        if mine.stop <= theirs.start or theirs.stop <= mine.start:
            return False
        # They may interleave, as the columns of a matrix do.
        start, stop = min(mine.start, theirs.start), max(mine.stop, theirs.stop)
        marks = torch.zeros(stop - start, dtype=torch.bool, device="cpu")
        self._marks(marks, start).fill_(True)
        return bool(other._marks(marks, start).any())
