"""Tells the fixed offsets of a stencil from an offset that changes on each trip of a loop.

A fixed offset is best compiled in. One that changes must be an argument, or each trip compiles.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from plait.frontend.lazy.programs import program_for

_MOST_PROGRAMS = 3


class _History(NamedTuple):
    fixed: set[Hashable]  # The offsets that are compiled in.
    occasions: set[int]  # How many programs had been built when each of those was first met.


@lru_cache(maxsize=1024)
def _history(use: Hashable) -> _History:
    return _History(set(), set())


def keeps_changing(use: Hashable, offset: Hashable) -> bool:
    """Whether the offset is new, and new ones for this use have cost several programs already."""
    fixed, occasions = _history(use)
    if offset in fixed:
        return False
    occasion = program_for.cache_info().misses
    if occasion not in occasions and len(occasions) >= _MOST_PROGRAMS:
        return True
    occasions.add(occasion)
    fixed.add(offset)
    return False
