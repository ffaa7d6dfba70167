"""Which device has which part of a tensor, in PyTorch/XLA's terms."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Sequence
from types import EllipsisType

import torch

from . import _runtime

_Tile = tuple[int, ...]


class ShardingType(enum.IntEnum):
    """Whether each device has all of a tensor, a tile of its own, or a tile that others have."""

    REPLICATED = 0
    TILED = 3
    PARTIAL = 5


@dataclasses.dataclass
class XLAShard:
    """A host copy of the ``data`` on a ``shard_device``, padded with zeros to the size of a tile.

    ``indices`` give its place in the whole. ``replica_id`` counts the devices with the same tile.
    """

    data: torch.Tensor
    indices: list[slice] | EllipsisType
    shard_device: str
    replica_id: int

    @property
    def unpadded_data(self) -> torch.Tensor:
        """A view of ``data`` without the padding."""
        if self.indices is ...:
            return self.data
        return self.data[tuple(slice(0, each.stop - each.start) for each in self.indices)]


class Layout:
    """Made from a mesh and its splits, as ``_C.sharding_of`` gives them."""

    def __init__(
        self,
        shape: Sequence[int],
        sizes: Sequence[int],
        devices: Sequence[int],
        splits: Sequence[Sequence[int]],
    ) -> None:
        self.shape = tuple(shape)
        self.counts = [math.prod(s[3] for s in splits if s[0] == d) for d in range(len(shape))]
        #: In the mesh's order.
        self.tiles: dict[int, _Tile] = {}
        for device, place in zip(devices, itertools.product(*map(range, sizes)), strict=True):
            tile = [0] * len(shape)
            for dim, axis, outer, size in splits:
                tile[dim] = tile[dim] * size + place[axis] // (sizes[axis] // outer // size) % size
            self.tiles[device] = tuple(tile)
        self.tile_shape = [-(-size // n) for size, n in zip(shape, self.counts, strict=True)]

    @property
    def type(self) -> ShardingType:
        count = math.prod(self.counts)
        if count == 1:
            return ShardingType.REPLICATED
        return ShardingType.TILED if count == len(self.tiles) else ShardingType.PARTIAL

    def __str__(self) -> str:
        """In the notation of XLA's ``HloSharding``."""
        if self.type == ShardingType.REPLICATED:
            return "{replicated}"
        counts, ending = self.counts, ""
        if self.type == ShardingType.PARTIAL:
            counts = [*counts, len(self.tiles) // math.prod(counts)]
            ending = " last_tile_dim_replicate"
        devices = sorted(self.tiles, key=self.tiles.__getitem__)
        return f"{{devices=[{','.join(map(str, counts))}]{','.join(map(str, devices))}{ending}}}"

    def indices_of(self, device: int) -> list[slice]:
        return [
            slice(min(at * size, end), min((at + 1) * size, end), 1)
            for at, size, end in zip(self.tiles[device], self.tile_shape, self.shape, strict=True)
        ]

    def shard(self, device: int, part: torch.Tensor, indices: list[slice]) -> XLAShard:
        data = part.new_zeros(self.tile_shape)
        data[tuple(map(slice, part.shape))] = part
        twins = [other for other, tile in self.tiles.items() if tile == self.tiles[device]]
        return XLAShard(
            data,
            ... if self.type == ShardingType.REPLICATED else indices,
            f"{_runtime.device_type()}:{device}",
            twins.index(device),
        )
