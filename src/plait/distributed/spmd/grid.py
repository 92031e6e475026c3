"""The devices of a mesh: its axes as digits, and the groups of devices that collectives name."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.spmd.layout import Digit, Digits, Layout, boundaries, joined, refined
from plait.ir import Type, require

Groups = tuple[tuple[int, ...], ...]  # Of device ids. A permutation's groups are (source, target).
Integers = NDArray[np.int64]

MOST_DEVICES = 1 << 20
_REDUCERS = {"SUM": hlo.ADD, "MAX": hlo.MAXIMUM, "MIN": hlo.MINIMUM}


def digits_of(mesh: sdy.Mesh, axes: Iterable[sdy.Axis]) -> Digits:
    """The digits that some axes of the mesh stand for."""
    return joined(_digit_of(mesh, axis) for axis in axes)


def _digit_of(mesh: sdy.Mesh, axis: sdy.Axis) -> Digit:
    names = [name for name, _ in mesh.shape]
    below = math.prod(size for _, size in mesh.shape[names.index(axis.name) + 1 :])
    return Digit(below * axis.whole_size // axis.end, axis.size)


def axes_of(mesh: sdy.Mesh, digits: Digits) -> list[sdy.Axis | Digit]:
    """The inverse of `digits_of`. A part within no axis has no name, and stays a digit."""
    wholes = {axis: _digit_of(mesh, axis) for axis in mesh.axes}

    def named(part: Digit) -> sdy.Axis | Digit:
        for axis, whole in wholes.items():
            if part.stride % whole.stride == whole.end % part.end == 0:
                return axis.between(whole.end // part.end, whole.end // part.stride)
        return part

    return [named(part) for part in refined(digits, boundaries(wholes.values()))]


@lru_cache(maxsize=4096)
def layout_of(sharding: sdy.Sharding | None, type: Type) -> Layout:
    """The layout that a sharding gives a type.

    What is meant for one device is kept on all of them.
    """
    if sharding is None or len(sharding.dims) != len(shape_of(type)):
        return Layout.replicated(type)
    layout = Layout(tuple([digits_of(sharding.mesh, dim.axes) for dim in sharding.dims]))
    unreduced = digits_of(sharding.mesh, sharding.unreduced)
    return layout.with_partial(unreduced, _REDUCERS[sharding.reduction])


class Grid:
    """A mesh's devices. A device's position is its place in the mesh, which need not be its id."""

    def __init__(self, mesh: sdy.Mesh) -> None:
        require(mesh.size <= MOST_DEVICES, f"a mesh may have at most {MOST_DEVICES:,} devices")
        self.mesh = mesh
        self.size = mesh.size
        self.ids: Integers = np.array(mesh.device_ids) if mesh.device_ids else np.arange(mesh.size)
        self.positions: Integers = np.argsort(self.ids)  # By id.
        self._groups: dict[Digits, Groups] = {}

    def tiles(self, digits: Iterable[Digit]) -> Integers:
        """By device id, the number that these digits spell."""
        tiles = np.zeros(self.size, np.int64)
        for digit in digits:
            tiles = tiles * digit.size + self.positions // digit.stride % digit.size
        return tiles

    def groups(self, digits: Digits) -> Groups:
        """The sets of devices that differ only along these digits, each in the order of tiles."""
        if digits not in self._groups:
            self._groups[digits] = tuple(map(tuple, self._group_table(digits).tolist()))
        return self._groups[digits]

    def _group_table(self, digits: Digits) -> Integers:
        offsets = np.zeros(1, np.int64)
        for digit in digits:
            offsets = np.add.outer(offsets, np.arange(digit.size) * digit.stride).ravel()
        firsts = np.sort(self.positions[self.tiles(digits) == 0])
        table: Integers = self.ids[np.add.outer(firsts, offsets)]
        return table

    def pairs(self, digits: Digits, sources: Integers, targets: Integers) -> Groups:
        """The permutation that sends these tiles to those, within each group along `digits`."""
        table = self._group_table(digits)
        return _pairs(table[:, sources].ravel(), table[:, targets].ravel())

    def digits_spanned(self, group: Iterable[int]) -> Digits:
        """The whole axes along which these devices differ."""
        positions = self.positions[[device for device in group if 0 <= device < self.size]]
        axes = [_digit_of(self.mesh, axis) for axis in self.mesh.axes]
        return joined(d for d in axes if len(np.unique(positions // d.stride % d.size)) > 1)

    def axis_names(self, digits: Digits) -> tuple[str, ...]:
        """The mesh's names for these digits, for people to read."""
        return tuple(
            f"device / {part.stride} % {part.size}" if isinstance(part, Digit) else str(part)
            for part in axes_of(self.mesh, digits)
        )

    def describe(self, layout: Layout) -> str:
        """A layout, written as a sharding is."""
        dims = ", ".join(f"{{{', '.join(self.axis_names(digits))}}}" for digits in layout.dims)
        partial = ", ".join(self.axis_names(layout.partial))
        return f"[{dims}]" + (f", unreduced={{{partial}}}" if partial else "")


@lru_cache(maxsize=64)
def grid_of(mesh: sdy.Mesh) -> Grid:
    return Grid(mesh)


def matching(held: Integers, wanted: Integers) -> Groups:
    """The permutation that gives each device the tile it wants. One that has it keeps it."""
    moves = held != wanted
    return _pairs(np.lexsort((moves, held)), np.lexsort((moves, wanted)))


def _pairs(sources: Integers, targets: Integers) -> Groups:
    return tuple(zip(sources.tolist(), targets.tolist(), strict=True))
