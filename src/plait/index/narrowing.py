"""Narrows the ranges of lengths around given sizes, until they settle a question."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence

from plait.index.extents import Length, evaluate, is_fixed, least, lengths_in

Ends = dict[tuple[Length, int], int]  # For each length and direction, how far its range reaches.

_STEPS = 64  # In which all the ranges first grow together, so that none takes all the room.


def narrowed(
    sizes: Mapping[Length, int], differences: Sequence[int]
) -> dict[Length, Length] | None:
    """For each length, one whose range holds its size and keeps every difference on its side of 0.

    None if the differences are not known from the sizes, or if no range that is found does that.

    >>> n = Length("n", 1025, 2048)
    >>> (length,) = narrowed({n: 1200}, [n - 1501, n - 1027]).values()
    >>> length.low, length.high
    (1027, 1500)
    """
    asked = frozenset().union(*map(lengths_in, differences))
    if not asked or not asked <= sizes.keys():
        return None
    facts = [x if evaluate(x, sizes) >= 0 else -x - 1 for x in differences]
    reach = {(x, -1): sizes[x] - x.low for x in sizes if x in asked}
    reach |= {(x, 1): x.bound - sizes[x] for x in sizes if x in asked}

    def lengths(ends: Ends) -> dict[Length, Length]:
        found: dict[Length, Length] = {}
        for length in sorted(sizes, key=lambda length: length.order):
            low, high = length.low, evaluate(length.high, found)
            if length in asked:
                low = sizes[length] - ends[length, -1]
                is_cut = ends[length, 1] < reach[length, 1] and is_fixed(high)
                high = sizes[length] + ends[length, 1] if is_cut else high
            found[length] = Length(length.name, low, high)
        return found

    def fails(ends: Ends) -> bool:
        narrower = lengths(ends)
        return any(least(evaluate(fact, narrower)) < 0 for fact in facts)

    def grown(steps: int) -> Ends:
        return {end: most * steps // _STEPS for end, most in reach.items()}

    if fails(grown(0)):
        return None
    ends = grown(_last(_STEPS, lambda steps: fails(grown(steps))))
    for end, most in reach.items():
        ends[end] = _last(most, lambda far, end=end: fails(ends | {end: far}))  # type: ignore[misc]
    return None if fails(ends) else lengths(ends)


def _last(most: int, fails: Callable[[int], bool]) -> int:
    """The greatest number up to `most` before the first that fails."""
    return max(0, bisect.bisect_left(range(most + 1), True, key=fails) - 1)
