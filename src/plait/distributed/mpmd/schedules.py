"""Schedules: in what order each mesh does its units of work.

A schedule is a pure function that gives each unit a sort key. With 4 stages and 6 microbatches:

    1F1B    F0 F1 F2 F3          B0 F4 B1 F5 B2    B3    B4    B5
               F0 F1 F2       B0 F3 B1 F4 B2 F5 B3    B4    B5
                  F0 F1    B0 F2 B1 F3 B2 F4 B3 F5 B4    B5
                     F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from plait.errors import PlaitValueError

# Forward; backward, or its half that gives the input's gradient; the half for the weights.
UnitKind = Literal["F", "B", "W"]
UnitOrder = tuple[int, ...]

_ENTRY = re.compile(r"(\d{1,9})?([FBW])(\d{1,9})")


class Unit(NamedTuple):
    """One pass of one microbatch through one stage. Stages and meshes count from 0."""

    kind: UnitKind
    microbatch: int
    stage: int
    mesh: int

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{self.microbatch}"


class Depth(NamedTuple):
    """How many stages a pipeline has, and how many meshes they are dealt to."""

    stages: int
    meshes: int


class PipelineSchedule(NamedTuple):
    """An order of each mesh's units, given as the key by which they sort."""

    key: Callable[[Unit, Depth], UnitOrder]
    splits_backward: bool = False
    microbatches: int = 0  # How many a user's own order speaks of.

    def order(self, units: Iterable[Unit], depth: Depth) -> list[Unit]:
        """The units of one mesh, in the order that it runs them."""
        return sorted(units, key=lambda unit: self.key(unit, depth))


def _along_flow(unit: Unit) -> int:
    """A key that sorts stages as a pass visits them: gradients go in reverse."""
    return unit.stage if unit.kind == "F" else -unit.stage


def gpipe(unit: Unit, depth: Depth) -> UnitOrder:
    """Every forward pass, and then every backward pass."""
    return unit.kind != "F", unit.microbatch, _along_flow(unit)


def one_forward_one_backward(unit: Unit, depth: Depth) -> UnitOrder:
    """A stage runs ahead by one microbatch for each later stage, and then alternates."""
    lead = 0 if unit.kind == "F" else depth.stages - 1 - unit.stage
    return unit.microbatch + lead, unit.kind != "F", _along_flow(unit)


def circular(unit: Unit, depth: Depth) -> UnitOrder:
    """As GPipe, but microbatches go round the meshes in groups just large enough to fill them."""
    return unit.kind != "F", unit.microbatch // depth.meshes, _along_flow(unit), unit.microbatch


def zero_bubble_h1(unit: Unit, depth: Depth) -> UnitOrder:
    """As 1F1B, with later stages putting off their weights' gradients to fill the final gaps."""
    if unit.kind == "W":
        return unit.microbatch + depth.stages - 1, 2, _along_flow(unit)
    return one_forward_one_backward(unit, depth)


SCHEDULES = {
    "GPipe": PipelineSchedule(gpipe),
    "1F1B": PipelineSchedule(one_forward_one_backward),
    "Circular": PipelineSchedule(circular),
    "ZeroBubbleH1": PipelineSchedule(zero_bubble_h1, splits_backward=True),
}


def read_schedule(text: object, meshes: int) -> PipelineSchedule | None:
    """A schedule by its name, or a user's own: the units of each mesh, with `;` between meshes.

    "None" gives None, which asks for the order of the program.

    >>> mine = read_schedule("F1 F0 B0 B1; F1 F0 B0 B1", meshes=2)
    >>> print(*mine.order([Unit("F", 0, 1, 1), Unit("F", 1, 1, 1)], Depth(2, 2)))
    1F1 1F0
    """
    named = {"none": None} | {name.lower(): schedule for name, schedule in SCHEDULES.items()}
    if isinstance(text, str) and text.lower() in named:
        return named[text.lower()]
    if not isinstance(text, str) or not _ENTRY.match(text.strip()):
        raise PlaitValueError(
            f"there is no schedule {text!r}: choose {', '.join(SCHEDULES)} or None, or give each "
            "mesh's order, as in 'F0 F1 B0 B1; F0 B0 F1 B1'"
        )
    orders = [_read_order(order) for order in text.split(";")]
    if len(orders) != meshes:
        raise PlaitValueError(f"the schedule has {len(orders)} orders for {meshes} meshes")

    def position(unit: Unit, depth: Depth) -> UnitOrder:
        for stage in (unit.stage, None):
            if (found := orders[unit.mesh].get((stage, unit.kind, unit.microbatch))) is not None:
                return found, _along_flow(unit)
        raise PlaitValueError(f"the order of mesh {unit.mesh} leaves out {unit}")

    last = max(microbatch for order in orders for _, _, microbatch in order)
    return PipelineSchedule(position, splits_backward="W" in text, microbatches=last + 1)


def _read_order(text: str) -> dict[tuple[int | None, str, int], int]:
    positions: dict[tuple[int | None, str, int], int] = {}
    for position, word in enumerate(text.split()):
        if not (found := _ENTRY.fullmatch(word)):
            raise PlaitValueError(
                f"cannot read {word!r} in the schedule; write F, B or W and a microbatch, as in "
                "F3, after the stage if the mesh has several"
            )
        entry = int(found[1]) if found[1] else None, found[2], int(found[3])
        if positions.setdefault(entry, position) != position:
            raise PlaitValueError(f"one mesh's order has {word} twice")
    return positions
