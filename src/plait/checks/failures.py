"""Reads the results in which a program reports its checks, and raises the error that they name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from plait.checks.ops import Check
from plait.errors import Location, PlaitError

Results = tuple[Any, ...]

_MOST_DOUBTS = 64  # Behind one array. A loop that reads nothing waits for the GPU this often.


class Site(NamedTuple):
    """A check at a place in the user's code."""

    check: Check
    location: Location | None
    limits: tuple[int, int]  # Of the type in which the witness is compared.

    @property
    def allowed(self) -> tuple[int, int]:
        return max(self.check.low, self.limits[0]), min(self.check.high, self.limits[1])

    @property
    def is_index(self) -> bool:
        """Whether it allows -n to n - 1. Then a witness's distance is its position from 0."""
        low, high = self.allowed
        return low == -1 - high

    def failure(self, distance: int) -> PlaitError:
        """The error for the witness that lies so far above the least allowed, wrapping round."""
        (least, most), low = self.limits, self.allowed[0]
        witness = distance if self.is_index and distance <= most else distance + low
        return self.check.failure((witness - least) % (most - least + 1) + least, self.location)


class Reports(NamedTuple):
    """Says how to read a program whose own results are followed by reports.

    A report is two scalars: the number of the site that failed first, counted from 1, or else 0;
    and the distance that `Site.failure` takes. Each fragment of a pipeline makes its own.
    """

    results: int
    sites: Sequence[Site] = ()

    def bounds(self) -> tuple[tuple[int, int], ...]:
        """What each site's check allows. That is all of a site that may follow a length."""
        return tuple([(site.check.low, site.check.high) for site in self.sites])

    def with_bounds(self, bounds: Iterable[tuple[int, int]]) -> Reports:
        """The reports of the same program at other lengths."""
        sites = [
            Site(replace(check, low=low, high=high), location, limits)
            for (check, location, limits), (low, high) in zip(self.sites, bounds, strict=True)
        ]
        return Reports(self.results, sites)

    def raising(self, runner: Callable[[Results], Results]) -> Callable[[Results], Results]:
        """A runner that gives only the program's own results, or raises.

        On a GPU, a bad index is left for whoever reads a result, so that the call need not wait.
        """
        if not self.sites:
            return runner
        count, raise_failure = self.results, self.raise_failure
        may_wait = count > 0 and all(issubclass(x.check.error, IndexError) for x in self.sites)

        def run(arguments: Results) -> Results:
            results = runner(arguments)
            site = results[count]
            if len(results) > count + 2 or type(site) is not np.ndarray or site:
                if may_wait and all(hasattr(x, "doubts") for x in results):
                    Doubt(self, results[count:]).cast_on(results[:count])
                else:
                    raise_failure(results[count:])
            return results[:count]

        return run

    def has_failed(self, results: Sequence[Any]) -> bool:
        return any(np.asarray(site).item() for site in results[self.results :: 2])

    def raise_failure(self, reports: Results) -> None:
        """On a GPU, this waits for the program to end."""
        for place in range(0, len(reports), 2):
            if number := np.asarray(reports[place]).item():
                raise self.sites[number - 1].failure(np.asarray(reports[place + 1]).item())


class Doubt:
    """The reports of a run that may still be queued on a GPU.

    Its results, and all that is computed from them, list it in their `doubts`.
    """

    def __init__(self, reader: Reports, reports: Results) -> None:
        self._reader, self.reports = reader, reports  # Empty once they are known to be clear.
        for report in reports:
            report.doubts = ()

    def cast_on(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            array.doubts += (self,)

    def settle(self) -> None:
        """Wait for the run, and raise if it failed."""
        self._reader.raise_failure(self.reports)
        self.reports = ()


def unsettled(lists: Iterable[Sequence[Doubt]]) -> tuple[Doubt, ...]:
    """The doubts that a result inherits from its operands. If they are many, they are settled."""
    doubts = tuple({doubt: None for doubts in lists for doubt in doubts if doubt.reports})
    if len(doubts) < _MOST_DOUBTS:
        return doubts
    for doubt in doubts:
        doubt.settle()
    return ()


def settling(runner: Callable[[Results], Results]) -> Callable[[Results], Results]:
    """A runner on a GPU that leaves no doubts, and so waits if there are any.

    It is for results that only happen to be computed together. A doubt would be cast on them all,
    and one bad index would then spoil for good some arrays that have nothing to do with it.
    """

    def run(arguments: Results) -> Results:
        results = runner(arguments)
        for result in results:
            result.settle()
        return results

    return run
