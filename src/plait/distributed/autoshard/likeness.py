"""Finds decisions that can be made as one, such as the same product in each layer of a model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from plait.distributed.autoshard.decisions import Decisions

_FARTHEST = 4  # How many links away a difference still parts two decisions.


def classes_of_decisions(decisions: Decisions) -> list[list[int]]:
    """Ever coarser ways to sort the decisions into classes, each as a class for each decision.

    In the first, each is alone. In the last, those with equal options are together. In between,
    they are together if their neighbours are alike too, up to some distance (colour refinement).
    """
    neighbours = _neighbours(decisions)
    colours = numbered(decisions.options)
    sortings = [colours]
    colours = numbered(zip(colours, (costs.tobytes() for costs in decisions.costs), strict=True))
    for _ in range(_FARTHEST):
        sortings.append(colours)
        colours = numbered(_surroundings(colours, neighbours))
    sortings.append(list(range(len(colours))))
    distinct = {max(sorting, default=0): sorting for sorting in sortings}
    return list(reversed(distinct.values()))


def _neighbours(decisions: Decisions) -> list[list[tuple[int, int]]]:
    """For each decision, the kind of each link that it has and the decision at the other end."""
    neighbours: list[list[tuple[int, int]]] = [[] for _ in decisions.options]
    kinds: dict[Hashable, int] = {}
    for supply in decisions.supplies:
        source = supply.placement
        for need in supply.needs:
            target = need.placement
            kind = kinds.setdefault((supply.type, source.layouts, target.layouts), len(kinds) + 1)
            neighbours[source.decision].append((kind, target.decision))
            neighbours[target.decision].append((-kind, source.decision))
    return neighbours


def _surroundings(
    colours: list[int], neighbours: list[list[tuple[int, int]]]
) -> Iterator[Hashable]:
    for colour, links in zip(colours, neighbours, strict=True):
        yield colour, frozenset((kind, colours[other]) for kind, other in links)


def numbered(keys: Iterable[Hashable]) -> list[int]:
    """A number for each key, counted from 0, that is equal for equal keys."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
