"""Builds many sums of the same terms with few operations, by Paar's greedy method.

The pair of terms that most sums have in common is added once, and becomes a term itself; and so on,
until no pair repeats. `a + b + c` and `a + b + d` then take three additions. The operation only
has to be associative and commutative, so this serves `add`, `xor` and `and` alike.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from typing import NamedTuple

from plait.ir import Builder, OpDef, Value

# In all the sums together. Each takes a few microseconds, so this is about half a second.
MAX_PAIRS = 200_000


class Additions(NamedTuple):
    """Terms are numbered from 0, and the result of each step takes the next number."""

    steps: list[tuple[int, int]]
    levels: list[int]  # For each term and step, how many operations deep it is.
    results: list[int]  # The number of each sum.

    def built(self, number: int, term: Callable[[int], Value], b: Builder, kind: OpDef) -> Value:
        """The value with this number, as ops of `kind`. The builder shares those made before."""
        first = len(self.levels) - len(self.steps)
        if number < first:
            return term(number)
        return b.apply(kind, *[self.built(n, term, b, kind) for n in self.steps[number - first]])


def pair_count(sums: Iterable[Sized]) -> int:
    return sum(len(terms) * (len(terms) - 1) // 2 for terms in sums)


def fewest_additions(
    sums: Sequence[Collection[int]], levels: Sequence[int], limits: Sequence[int]
) -> Additions:
    """Term `t` is ready at `levels[t]`, and sum `i` is to be no deeper than `limits[i]`.

    A balanced tree meets a limit exactly when `2 ** level`, summed over its terms, is at most
    `2 ** limit` (Kraft's inequality). A sum takes a shared pair only if that then still holds.
    """
    rows, levels, steps = [set(terms) for terms in sums], list(levels), list[tuple[int, int]]()
    room = [
        max((1 << limit) - sum(1 << levels[term] for term in row), 0)
        for row, limit in zip(rows, limits, strict=True)
    ]
    holders: dict[int, set[int]] = defaultdict(set)
    for index, row in enumerate(rows):
        for term in row:
            holders[term].add(index)

    def add(a: int, b: int) -> int:
        steps.append((a, b))
        levels.append(max(levels[a], levels[b]) + 1)
        return len(levels) - 1

    def waste(a: int, b: int) -> int:
        return abs((1 << levels[a]) - (1 << levels[b]))

    def takers(a: int, b: int) -> list[int]:
        return [index for index in holders[a] & holders[b] if waste(a, b) <= room[index]]

    def entry(a: int, b: int) -> tuple[int, int, int, int]:
        return -len(takers(a, b)), max(levels[a], levels[b]), a, b

    # Counts only fall, so an entry is checked when it comes to the top and not before.
    shared = [sorted(term for term in row if len(holders[term]) > 1) for row in rows]
    heap = sorted(entry(*p) for p in {p for row in shared for p in itertools.combinations(row, 2)})
    while heap and heap[0][0] < -1:
        *_, a, b = top = heapq.heappop(heap)
        if (current := entry(a, b)) != top:
            heapq.heappush(heap, current)
            continue
        both = add(a, b)
        for index in takers(a, b):
            rows[index] ^= {a, b, both}
            room[index] -= waste(a, b)
            holders[both].add(index)
        holders[a] -= holders[both]
        holders[b] -= holders[both]
        for other in set().union(*[rows[index] for index in holders[both]]) - {both}:
            heapq.heappush(heap, entry(other, both))

    results = []
    for row in rows:
        waiting = sorted((levels[term], term) for term in row)
        while len(waiting) > 1:
            both = add(heapq.heappop(waiting)[1], heapq.heappop(waiting)[1])
            heapq.heappush(waiting, (levels[both], both))
        results.append(waiting[0][1])
    return Additions(steps, levels, results)
