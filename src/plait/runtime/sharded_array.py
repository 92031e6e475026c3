"""An array whose tiles stay on their devices."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.spmd.grid import grid_of, layout_of
from plait.interp import evaluate_op
from plait.ir import Op, TensorType, Value
from plait.runtime.cuda.arrays import DeviceArray
from plait.runtime.devices import Array, Devices, Shards

Slices = tuple[slice, ...]

_serials = itertools.count(1)


class ShardedArray:
    """An array as the tiles of this process's devices. They never change, and may be shared."""

    def __init__(
        self, type: TensorType, sharding: sdy.Sharding, devices: Devices, shards: Shards
    ) -> None:
        self.type = type
        self.shape = type.shape
        self.dtype = type.element.dtype
        self.sharding = _anonymous(sharding)
        self.devices = devices
        self.shards = shards
        self.serial = 0

    def numbered(self) -> ShardedArray:
        """Give it the next serial number, by which ranks can tell that they mean the same array."""
        self.serial = next(_serials)
        return self

    @staticmethod
    def build(
        type: TensorType, sharding: sdy.Sharding, devices: Devices, read: Callable[[Slices], Array]
    ) -> ShardedArray:
        """Make an array by calling `read` once for each tile that this process holds."""
        layout, places = layout_of(sharding, type), tile_places(type, sharding)
        shape, tiles = layout.local_shape(type.shape), {}
        for place in {places[device] for device in devices.local}:
            tiles[place] = _padded(read(_index(place)), shape)
        shards = {device: tiles[places[device]] for device in devices.local}
        if layout.reducer:
            nothing = np.full(shape, hlo.identity(layout.reducer, type.element))
            is_first = grid_of(sharding.mesh).tiles(layout.partial) == 0
            shards = {device: x if is_first[device] else nothing for device, x in shards.items()}
        return ShardedArray(type, sharding, devices, shards)

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def on_gpu(self) -> bool:
        return DeviceArray in map(type, self.shards.values())

    def settle(self) -> None:
        """As `DeviceArray.settle`."""
        for tile in self.shards.values():
            if isinstance(tile, DeviceArray):
                tile.settle()

    def lies_as(self, sharding: sdy.Sharding) -> bool:
        """Whether each device holds the tile that this sharding would give it."""
        return _arrangement(self.type, self.sharding) == _arrangement(self.type, sharding)

    def local_tiles(self) -> list[tuple[Slices, Array]]:
        """Each different tile in this process, without padding, and where it lies in the whole."""
        places = tile_places(self.type, self.sharding)
        tiles = {places[device]: x for device, x in _on_host(self.shards).items()}
        return [(_index(place), _unpadded(x, place)) for place, x in tiles.items()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The whole array. Under `mpiexec`, every rank must ask for it."""
        self.devices.roll_call(f"gather {self.serial} {self.type} {self.sharding}".encode())
        layout, places = layout_of(self.sharding, self.type), tile_places(self.type, self.sharding)
        shards = _on_host(self.shards)
        # Each group holds one copy of the array. Other processes may wait in any of them.
        for group in grid_of(self.sharding.mesh).groups(layout.digits):
            if self.devices.members_here(group):
                tiles = dict(zip(group, self.devices.share(group, shards), strict=True))
        whole, filled = np.empty(self.shape, self.dtype), set()
        for device, tile in tiles.items():
            place = places[device]
            tile, index = _unpadded(tile, place), _index(place)
            if layout.reducer and place in filled:
                type = self.type.with_shape(tile.shape)
                op = Op(layout.reducer, (Value(type), Value(type)), (type,))
                (tile,) = evaluate_op(op, (np.asarray(whole[index]), tile))
            whole[index] = tile
            filled.add(place)
        return whole if dtype is None else whole.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"<ShardedArray {self.type} {self.sharding}>"


Box = tuple[tuple[int, int], ...]  # The start and the limit along each dimension.


@lru_cache(maxsize=1024)
def tile_places(type: TensorType, sharding: sdy.Sharding) -> tuple[Box, ...]:
    """By device id, the part of the whole that it holds."""
    layout, grid = layout_of(sharding, type), grid_of(sharding.mesh)
    by_dim = []
    for digits, block, extent in zip(
        layout.dims, layout.local_shape(type.shape), type.shape, strict=True
    ):
        starts = (grid.tiles(digits) * block).tolist()
        by_dim.append([(min(start, extent), min(start + block, extent)) for start in starts])
    return tuple([tuple([dim[device] for dim in by_dim]) for device in range(grid.size)])


@lru_cache(maxsize=1024)
def _arrangement(type: TensorType, sharding: sdy.Sharding) -> object:
    """A key that is equal for shardings that give each device the same tile."""
    return layout_of(sharding, type), sharding.mesh.size, sharding.mesh.device_ids


@lru_cache(maxsize=1024)
def _anonymous(sharding: sdy.Sharding) -> sdy.Sharding:
    """The sharding with its mesh inline, since an array outlives the module that named the mesh."""
    return replace(sharding, mesh=sharding.mesh.named(""))


def _on_host(shards: Shards) -> Shards:
    """The tiles, with those on a GPU copied to the host. Tiles that were one array still are."""
    distinct = {id(tile): tile for tile in shards.values()}
    copies = {key: np.asarray(tile) for key, tile in distinct.items()}
    return {device: copies[id(tile)] for device, tile in shards.items()}


def _index(place: Box) -> Slices:
    return tuple([slice(start, limit) for start, limit in place])


def _padded(tile: Array, shape: tuple[int, ...]) -> Array:
    if tile.shape == shape:
        return np.asarray(tile, order="C")
    padded = np.zeros(shape, tile.dtype)
    padded[tuple(map(slice, tile.shape))] = tile
    return padded


def _unpadded(tile: Array, place: Box) -> Array:
    return np.asarray(tile[tuple([slice(limit - start) for start, limit in place])])
