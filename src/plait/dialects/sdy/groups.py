"""A collective's replica groups, given as axes of a mesh."""

from __future__ import annotations

import itertools
import math
from typing import Self

import numpy as np

from plait.dialects.sdy.meshes import Axes, Axis, Mesh
from plait.ir import require

MOST_GROUPED_DEVICES = 1 << 16


class AxisGroups(tuple[tuple[int, ...], ...]):
    """The sets of devices that differ only along `axes`. Ops take it as any list of groups.

    >>> mesh = Mesh((("x", 2), ("y", 3)))
    >>> AxisGroups(mesh, (mesh.axis("x"),))
    ((0, 3), (1, 4), (2, 5))
    """

    mesh: Mesh
    axes: Axes

    def __new__(cls, mesh: Mesh, axes: Axes) -> Self:
        limit = f"a mesh of replica groups may have at most {MOST_GROUPED_DEVICES:,} devices"
        require(mesh.size <= MOST_GROUPED_DEVICES, limit)
        for a, b in itertools.combinations(axes, 2):
            require(a.can_coexist(b) and not a.overlaps(b), f"the axes {a} and {b} overlap")
        firsts, offsets = np.arange(mesh.size), np.zeros(1, np.int64)
        for axis in axes:
            stride = _stride(mesh, axis)
            firsts = firsts[firsts // stride % axis.size == 0]
            offsets = np.add.outer(offsets, np.arange(axis.size) * stride).ravel()
        ids = np.array(mesh.device_ids or range(mesh.size))
        groups = super().__new__(cls, map(tuple, ids[np.add.outer(firsts, offsets)].tolist()))
        groups.mesh, groups.axes = mesh, axes
        return groups


def _stride(mesh: Mesh, axis: Axis) -> int:
    """How many places apart in the mesh two neighbours along the axis are."""
    names = [name for name, _ in mesh.shape]
    below = math.prod(size for _, size in mesh.shape[names.index(axis.name) + 1 :])
    return below * axis.whole_size // axis.end
