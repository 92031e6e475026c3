"""How a value gets from the devices of one mesh to those of another, piece by piece."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.dialects import sdy
from plait.errors import PlaitError
from plait.ir import TensorType
from plait.runtime import mpi
from plait.runtime.devices import Array, Shards
from plait.runtime.pipeline.posts import Post, RankPost
from plait.runtime.sharded_array import Box, Slices, tile_places


def deal_ranks(sizes: Sequence[int], ranks: int) -> list[range]:
    """The ranks that run each mesh, given how many devices each has.

    >>> deal_ranks([1, 1, 1, 1], 2), deal_ranks([4, 2], 3)
    ([range(0, 1), range(0, 1), range(1, 2), range(1, 2)], [range(0, 2), range(2, 3)])
    """
    if ranks <= len(sizes):
        firsts = [mesh * ranks // len(sizes) for mesh in range(len(sizes))]
        return [range(first, first + 1) for first in firsts]
    share, left_over = divmod(sum(sizes), ranks)
    if left_over or any(size % share for size in sizes):
        raise PlaitError(
            f"{ranks} ranks cannot share meshes of {', '.join(map(str, sizes))} devices equally; "
            "start at most one process for each mesh, or one for each device"
        )
    bounds = itertools.accumulate([size // share for size in sizes], initial=0)
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


class Holding(NamedTuple):
    """Who has which part of a tensor."""

    type: TensorType
    sharding: sdy.Sharding | None
    ranks: tuple[int, ...]  # The rank of each device.

    def places(self) -> Sequence[Box]:
        if self.sharding is None:
            return [tuple([(0, extent) for extent in self.type.shape])] * len(self.ranks)
        return tile_places(self.type, self.sharding)

    def tile_shape(self) -> tuple[int, ...]:
        return self.sharding.local_shape(self.type.shape) if self.sharding else self.type.shape


class _Piece(NamedTuple):
    """A part of a tile that goes from one rank to another, or stays within one."""

    device: int  # The one that has it.
    sender: int
    receiver: int
    tile: Box  # The receiver's tile,
    box: Box  # and the part of it that this is.


class TransferRoute:
    """The pieces of one value that this rank sends and receives.

    Each rank gets each tile that it needs once, from a copy in the same rank if there is one.
    """

    def __init__(self, source: Holding, target: Holding) -> None:
        self._source, self._target, self._me = source, target, mpi.process_index()
        pieces = _pieces(source, target)
        self._outgoing = [piece for piece in pieces if piece.sender == self._me]
        self._incoming = [piece for piece in pieces if piece.receiver == self._me]
        self._held = source.places()
        tiles = enumerate(zip(target.ranks, target.places(), strict=True))
        self._wanted = {device: tile for device, (rank, tile) in tiles if rank == self._me}

    def start(self, post: Post, shards: Shards) -> None:
        """Send this rank's part, and get ready for what comes to it."""
        for piece in self._outgoing:
            tile = shards[piece.device]
            is_whole = tile.shape == _extents(piece.box) == self._target.tile_shape()
            if not is_whole or piece.receiver != self._me:
                tile = np.asarray(tile)  # From a GPU, it goes through the host.
            if tile.shape != _extents(piece.box):
                tile = np.ascontiguousarray(tile[_within(piece.box, self._held[piece.device])])
            post.send((self, piece), tile, piece.receiver)
        for piece in self._incoming:
            if piece.sender != self._me:
                assert isinstance(post, RankPost)
                type = self._source.type.with_shape(_extents(piece.box))
                post.expect((self, piece), type, piece.sender)

    def finish(self, post: Post) -> Shards:
        """Wait for the tiles of this rank's devices."""
        shape, dtype = self._target.tile_shape(), self._target.type.element.dtype
        tiles: dict[Box, Array] = {}
        for piece in self._incoming:
            part = post.take((self, piece))
            if part.shape == shape:
                tiles[piece.tile] = part
                continue
            if piece.tile not in tiles:
                tiles[piece.tile] = np.zeros(shape, dtype)
            tiles[piece.tile][_within(piece.box, piece.tile)] = part
        # A tile that nothing came for is all padding.
        return {
            device: tiles[place] if place in tiles else np.zeros(shape, dtype)
            for device, place in self._wanted.items()
        }


def _pieces(source: Holding, target: Holding) -> list[_Piece]:
    holders: dict[Box, list[int]] = {}
    for device, place in enumerate(source.places()):
        holders.setdefault(place, []).append(device)
    pieces = []
    for receiver, tile in dict.fromkeys(zip(target.ranks, target.places(), strict=True)):
        for place, devices in holders.items():
            box = _overlap(place, tile)
            if all(start < limit for start, limit in box):
                local = [device for device in devices if source.ranks[device] == receiver]
                device = local[0] if local else devices[receiver % len(devices)]
                pieces.append(_Piece(device, source.ranks[device], receiver, tile, box))
    return pieces


def _overlap(first: Box, second: Box) -> Box:
    return tuple([(max(a, c), min(b, d)) for (a, b), (c, d) in zip(first, second, strict=True)])


def _extents(box: Box) -> tuple[int, ...]:
    return tuple([limit - start for start, limit in box])


def _within(box: Box, tile: Box) -> Slices:
    pairs = zip(box, tile, strict=True)
    return tuple([slice(start - first, limit - first) for (start, limit), (first, _) in pairs])
