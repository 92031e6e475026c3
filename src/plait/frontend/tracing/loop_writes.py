"""What a loop leaves in the arrays of its first state, if its body writes to its state.

In the Python loop that `scan` or `while_loop` stands for, the first trip is given the caller's own
arrays. Later trips see each of them again only for as long as the body hands it on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plait.frontend.lazy.traces import TracerError
from plait.frontend.tracing.trace import Traced
from plait.frontend.tracing.writes import is_mutable, write_back
from plait.numpy import select
from plait.numpy.arrays import Array


class StateWrites:
    """The writes of a loop's body to its state, which is its first arguments and results."""

    def __init__(self, body: Traced, leaves: Sequence[Any], name: str) -> None:
        self._body, self._leaves = body, leaves
        self._cycles: dict[int, list[int]] = {}  # The places that an array takes, trip by trip.
        self._dropped: list[int] = []  # Arrays that only the first trip writes to.
        written = {i for i in body.written if i < len(leaves)}
        aliases = body.aliases[: len(leaves)]
        moves = {alias.argument: place for place, alias in enumerate(aliases) if alias}
        for start in sorted({*moves, *written}):
            path = [start]
            while (place := moves.get(path[-1])) is not None and place not in path:
                path.append(place)
            if written.isdisjoint(path):
                continue
            handed = [alias for alias in aliases if alias and alias.argument in path]
            is_plain = len(handed) == len(path) - (place is None) and start < len(leaves)
            is_plain &= not any(alias.is_view for alias in handed)
            if is_plain and place == start:
                self._cycles[start] = path
            elif is_plain and written.isdisjoint(path[1:]) and place is None:
                self._dropped.append(start)
            else:
                raise TracerError(
                    f"{name} writes to an array of its state, and hands it on as a view, twice, or "
                    "in place of another. Give the next state a copy of it instead"
                )

    @property
    def needs_trips(self) -> bool:
        return any(len(path) > 1 for path in self._cycles.values())

    def make(
        self, last: Sequence[Array], trips: Any, first_trip: Callable[[], Sequence[Array]]
    ) -> None:
        """Make the writes. `first_trip` gives the written arguments' values after one trip."""
        values = {}
        for start, path in self._cycles.items():
            turns = [trips % len(path) == turn for turn in range(1, len(path))]
            choices = [last[place] for place in path]
            values[start] = select(turns, choices[1:], choices[0]) if turns else choices[0]
        if dropped := [start for start in self._dropped if is_mutable(self._leaves[start])]:
            after = dict(zip(self._body.written, first_trip(), strict=True))
            values |= {start: after[start] for start in dropped}
        for start, value in values.items():
            write_back(self._leaves[start], value)
