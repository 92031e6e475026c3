"""Liveness: when each value is used for the last time, in steps that run one after another.

The steps may be ops, kernel launches or a pipeline's fragments, so each is given as just the values
that it uses, and its time is its position. A loop or a branch is one step, which uses all that its
regions capture; the steps inside it are a sequence of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def last_uses(uses: Sequence[Iterable[T]], live_out: Iterable[T] = ()) -> dict[T, int]:
    """The time of the last step that uses each value. A value that nothing uses is left out.

    Those in `live_out` are needed after the steps, as results are, so their time is past the end.

    >>> last_uses(["ab", "bc"], live_out="c")
    {'a': 0, 'b': 1, 'c': 2}
    """
    times = {value: time for time, values in enumerate(uses) for value in values}
    return times | dict.fromkeys(live_out, len(uses))


def dead_after(uses: Sequence[Iterable[T]], live_out: Iterable[T] = ()) -> list[list[T]]:
    """For each step, the values that can be freed once it has run.

    Count what a step makes among its uses, and a value that is never read is freed at once.

    >>> dead_after(["ab", "bc", "c"], live_out="c")
    [['a'], ['b'], []]
    """
    dead: list[list[T]] = [[] for _ in range(len(uses) + 1)]
    for value, time in last_uses(uses, live_out).items():
        dead[time].append(value)
    return dead[:-1]


def live_bytes(
    made: Sequence[Sequence[T]],
    uses: Sequence[Iterable[T]],
    live_out: Iterable[T],
    size: Callable[[T], int],
) -> list[int]:
    """For each step, the bytes that are held while it runs, of the values that the steps make.

    >>> live_bytes(made=["a", "b", "c"], uses=["", "a", "b"], live_out="c", size=lambda _: 10)
    [10, 20, 20]
    """
    ends, changes = last_uses(uses, live_out), [0] * (len(made) + 2)
    for time, values in enumerate(made):
        for value in values:
            changes[time] += size(value)
            changes[ends.get(value, time) + 1] -= size(value)
    return list(accumulate(changes[: len(made)]))
