"""Keeps track of the layouts in which each value of the whole program is at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from plait.distributed.spmd.builder import DeviceBuilder, Tile
from plait.distributed.spmd.division import bytes_to_reshard
from plait.distributed.spmd.layout import Layout
from plait.distributed.spmd.resharding import reshard
from plait.ir import Value

# Makes a value from nothing in any layout, as for a constant, so that it is never sent anywhere.
Recipe = Callable[[Layout], Value]

# Gathered copies are reused up to this many bytes. Past that they are gathered again, or else a
# device would hold every layer's whole weights from the forward pass until the backward one.
GATHERED_BYTES_KEPT = 8 << 20


class TileStore:
    """The tiles at hand for each value of the whole program, by layout."""

    def __init__(self, builder: DeviceBuilder) -> None:
        self.builder = builder
        self._originals: dict[Value, Tile | Recipe] = {}
        self._copies: dict[Value, dict[Layout, Tile]] = {}
        self._scope: list[tuple[Value, Layout]] = []  # The copies made in the open region.
        self._gathered: dict[tuple[Value, Layout], int] = {}  # Their bytes, oldest first.
        self._gathered_bytes = 0

    def __contains__(self, value: Value) -> bool:
        return value in self._originals

    def define(self, value: Value, original: Tile | Recipe) -> None:
        self._originals[value] = original
        self._copies.pop(value, None)

    def original(self, value: Value) -> Tile | Recipe:
        return self._originals[value]

    def layouts(self, value: Value) -> tuple[Layout, ...]:
        """The layouts that cost nothing to fetch, the one that it was computed in first."""
        original = self._originals[value]
        if not isinstance(original, Tile):
            return (Layout.replicated(value.type),)
        return original.layout, *self._copies.get(value, ())

    def fetch(self, value: Value, layout: Layout | None = None) -> Tile:
        """The value in a layout, by default replicated, made from the nearest copy."""
        layout = layout or Layout.replicated(value.type)
        original = self._originals[value]
        if not isinstance(original, Tile):
            made = Tile(original(layout.reduced), value.type, layout.reduced)
            return reshard(self.builder, made, layout)
        at_hand = {original.layout: original, **self._copies.get(value, {})}
        if layout in at_hand:
            return at_hand[layout]
        devices, held = self.builder.grid.size, self.builder.held
        nearest = min(
            at_hand, key=lambda have: bytes_to_reshard(value.type, have, layout, devices, held)
        )
        copy = reshard(self.builder, at_hand[nearest], layout)
        self._keep(value, copy, original)
        return copy

    def _keep(self, value: Value, copy: Tile, original: Tile) -> None:
        self._copies.setdefault(value, {})[copy.layout] = copy
        self._scope.append((value, copy.layout))
        local = copy.value.tensor
        if local.nbytes > original.value.tensor.nbytes:
            while self._gathered and self._gathered_bytes + local.nbytes > GATHERED_BYTES_KEPT:
                self._forget(*next(iter(self._gathered)))
            self._gathered_bytes += local.nbytes - self._gathered.get((value, copy.layout), 0)
            self._gathered[value, copy.layout] = local.nbytes

    def _forget(self, value: Value, layout: Layout) -> None:
        self._copies.get(value, {}).pop(layout, None)
        self._gathered_bytes -= self._gathered.pop((value, layout), 0)

    @contextmanager
    def region(self) -> Iterator[None]:
        """Open a scope for a region's ops. Copies made inside a region cannot be seen after it."""
        outer, self._scope = self._scope, []
        yield
        for value, layout in self._scope:
            self._forget(value, layout)
        self._scope = outer
