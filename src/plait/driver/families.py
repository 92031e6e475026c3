"""Shares programs among modules that differ only in lengths, offsets and scalar constants.

The first module of a skeleton is compiled as it is. When another follows, one program is compiled
that takes what differs as arguments, and that serves a range of sizes. A set of numbers that
keeps coming back gets its own program in the end. Each of these gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from plait.driver.bounded import build_bounded
from plait.driver.executable import Runner
from plait.driver.runners import build_runner, mentions_a_mesh
from plait.ir import Module
from plait.ir.symbolic import Symbolic, SymbolicDense, refuse_symbolic
from plait.opt.outlines import Numbers, outline_of
from plait.recent import Recent

if TYPE_CHECKING:
    from plait.opt.generalisation import Pattern

Sharder = Callable[[Module], Module]  # Gives a module the shardings that it lacks.

_FAMILIES_KEPT = 256
_SAMPLES_KEPT = 8  # In each family, as are the next two.
_STATIC_KEPT = 16
_GENERAL_KEPT = 32
_NEAR = 4  # Extents within this factor are taken to vary. `n * n` grows so much when `n` doubles.
_LONGEST_UNROLLED = 16  # Elements. Static code writes such an axis out, so it has more to lose.
_MOST_REFUSALS = 4  # In a row, after which the family's lengths stay static.
# A call that may be interpreted costs about 1 ms at a new length, and a compile 20 ms or more.
_WAITS_BEFORE_COMPILING = 16
# A set of numbers is specialised after so many runs and seconds. Saving 15% of that pays a compile.
_HOT_RUNS, _HOT_SECONDS = 16, 0.25


class _General(NamedTuple):
    """A program for all the calls that fit a pattern."""

    pattern: Pattern
    serves: Callable[[tuple[int, ...]], bool]
    runner: Callable[[tuple[int, ...]], Runner]


class Family:
    """The programs for one skeleton. A module of it is known by its numbers."""

    def __init__(
        self,
        module: Module,
        extents: tuple[int, ...],
        backend: str,
        donated: frozenset[int],
        shard: Sharder | None,
    ) -> None:
        # A module of the skeleton, and its numbers unless some of those are symbolic.
        self.example: tuple[Module, Numbers | None] = module, None
        self._extents, self._backend, self._donated = extents, backend, donated
        self._static = Recent[Numbers, Runner](_STATIC_KEPT)
        self._general: list[_General] = []
        self._samples: list[Numbers] = []  # The latest that no program served.
        self._shard = shard
        self.is_distributed = shard is not None or mentions_a_mesh(module)
        self._refusals = 0
        self._waits = 0

    def runner(self, numbers: Numbers) -> Runner:
        """What runs the module with these numbers. It is compiled only if nothing serves them."""
        return self.known_runner(numbers) or self._generalised(numbers) or self.specialised(numbers)

    def runner_if_cheap(self, numbers: Numbers) -> Runner | None:
        """As `runner`, for a module that could be interpreted. Only many such earn a compile."""
        if found := self.known_runner(numbers):
            return found
        self._waits = (self._waits + 1) % _WAITS_BEFORE_COMPILING
        if not self._waits:
            return self._generalised(numbers)
        self._note(numbers)
        return None

    def specialised(self, numbers: Numbers) -> Runner:
        """The runner of a program for these numbers alone."""
        if (runner := self._static.get(numbers)) is None:
            runner = self._static.put(numbers, self._built(self.module(numbers)))
        return runner

    def module(self, numbers: Numbers) -> Module:
        """The static module with these numbers."""
        example, own = self.example
        if own == numbers:
            return example
        from plait.opt.generalisation import with_numbers  # Most programs never need it.

        return with_numbers(example, numbers)

    def _built(self, module: Module) -> Runner:
        sharded = self._shard(module) if self._shard else module
        return build_runner(sharded, self._backend, self._donated)

    def known_runner(self, numbers: Numbers) -> Runner | None:
        """As `runner`, but None if that would have to compile."""
        if runner := self._static.get(numbers):
            return runner
        for general in self._general:
            if (sizes := general.pattern.sizes_in(numbers)) is not None and general.serves(sizes):
                return _SharedRunner(self, numbers, general, sizes).run
        return None

    def _note(self, numbers: Numbers) -> None:
        """Make these numbers the newest sample."""
        others = [sample for sample in self._samples if sample != numbers]
        self._samples = [*others[1 - _SAMPLES_KEPT :], numbers]

    def _generalised(self, numbers: Numbers) -> Runner | None:
        """Compile a program for these numbers and any earlier ones that are like them."""
        if self._backend == "interpreter" or self.is_distributed:
            return None
        self._note(numbers)
        samples = [sample for sample in self._samples if self._is_near(sample, numbers)]
        resized = [n for n in self._extents if any(sample[n] != numbers[n] for sample in samples)]
        # Two short axes are more often a pair of cases than a series.
        is_long = any(sample[n] > _LONGEST_UNROLLED for n in resized for sample in samples)
        if len(samples) < (3 if resized and not is_long else 2):
            return None
        general = self._compiled(samples)
        if resized:
            self._refusals = 0 if general else self._refusals + 1
        if general is None:
            return None
        self._general = [general, *self._general[: _GENERAL_KEPT - 1]]
        return self.known_runner(numbers)

    def _is_near(self, sample: Numbers, numbers: Numbers) -> bool:
        """Whether the two sets of extents are close enough to be taken for one series."""
        factor = _NEAR if self._refusals < _MOST_REFUSALS else 1
        pairs = [sorted([sample[n], numbers[n]]) for n in self._extents]
        return all(low == high or (low > 1 and high <= factor * low) for low, high in pairs)

    def _compiled(self, samples: list[Numbers]) -> _General | None:
        """A program that serves the last sample, and is meant to serve the others."""
        from plait.opt.generalisation import generalise

        # An old sample may follow another formula, as `shift % n` does once `n` passes the shift.
        for some in [samples, samples[-2:]] if len(samples) > 2 else [samples]:
            if found := generalise(self.example[0], some):
                module, pattern = found
                if (sizes := pattern.sizes_in(samples[-1])) is not None:
                    return self._built_general(module, pattern, sizes)
        return None

    def _built_general(
        self, module: Module, pattern: Pattern, sizes: tuple[int, ...]
    ) -> _General | None:
        if not sizes:
            runner = self._built(module)
            return _General(pattern, lambda sizes: True, lambda sizes: runner)
        given = dict(zip(pattern.lengths, sizes, strict=True))
        program = build_bounded(module, given, self._backend, self._donated)
        return _General(pattern, program.serves, program.runner) if program else None


class _SharedRunner:
    """Runs a general program for one set of numbers, until those have earned their own."""

    __slots__ = ("_family", "_numbers", "_own", "_run", "_runs", "_scalars", "_seconds")

    def __init__(
        self, family: Family, numbers: Numbers, general: _General, sizes: tuple[int, ...]
    ) -> None:
        self._family, self._numbers = family, numbers
        self._run, self._scalars = general.runner(sizes), general.pattern.scalars_in(numbers)
        self._own: Runner | None = None
        self._runs, self._seconds = 0, 0.0

    def run(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._seconds > _HOT_SECONDS and self._runs >= _HOT_RUNS:
            self._own = self._own or self._family.specialised(self._numbers)
            return self._own(arguments)
        start = perf_counter()
        results = self._run(arguments + self._scalars)
        self._seconds += perf_counter() - start
        self._runs += 1
        return results


class Families:
    """The programs of one source of modules, such as a jitted function."""

    def __init__(self, shard: Sharder | None = None) -> None:
        self._shard = shard
        self._families = Recent[Hashable, Family](_FAMILIES_KEPT)

    def clear(self) -> None:
        self._families.clear()

    def find(
        self, module: Module, backend: str, donated: frozenset[int] = frozenset()
    ) -> tuple[Family, Numbers]:
        """The module's family and its numbers. Those are symbolic where the module is."""
        skeleton, numbers, extents = outline_of(module)
        refuse_symbolic(skeleton)
        if (family := self._families.get(key := (skeleton, backend, donated))) is None:
            family = self._families.put(key, Family(module, extents, backend, donated, self._shard))
        if not any(isinstance(number, (Symbolic, SymbolicDense)) for number in numbers):
            family.example = module, numbers
        return family, numbers
