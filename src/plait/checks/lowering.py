"""Turns checks into ordinary ops, whose outcome is two more results of the program.

The first failure so far is a pair of scalars, which loops carry and branches give:

    m = check(n) in [3, 9]          distance = max(unsigned(n - 3))
    y = f(m)                   =>   failure = failure or (distance > 6 and (site, distance))
    return y                        return f(n), *failure

The program goes on after a failure. That is safe, since StableHLO defines every op for all inputs,
but a loop that waits for some value might never see it, so such a loop also stops on a failure.
And a result that replaces an argument takes nothing that is computed after one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plait.checks.failures import Site
from plait.checks.intervals import counted_trips, limits_of, without_passing_checks
from plait.checks.ops import CHECK, checks_in
from plait.checks.stores import made_conditional, stores_between
from plait.dialects import sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy.manual import over_axes
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import ElementType, Op, Rebuilder, Region, Value
from plait.ir.types import I32, U32, U64

Values = Sequence[Value]


def lower_checks(
    region: Region, sites: dict[Site, int], writes: Iterable[tuple[int, int]] = ()
) -> Region:
    """The region with a report after its results, unless every check is known to pass.

    Each new site is added to `sites` with its number, so the parts of a program can share them.
    `writes` pairs the position of a result with that of the argument whose new value it is.
    """
    region = without_passing_checks(region)
    if not checks_in(region):
        return region
    lowering = _Lowering(sites)
    replaced = {}
    for place, target in writes:
        old, new = region.arguments[target], region.results[place]
        if (stores := stores_between(old, new)) is not None:
            lowering.stores |= stores
        elif new.op is not None:
            replaced[place] = old, new.op
            lowering.failure_after[new.op] = None
    results = lowering.run(region, region.arguments, None)
    for place, (old, op) in replaced.items():
        results[place] = lowering.unless(lowering.failure_after[op], results[place], old)
    return Region(region.arguments, lowering.builder.ops, results)


class _Failure(NamedTuple):
    site: Value  # Its number, or 0 if nothing has failed.
    distance: Value


class _Measure(NamedTuple):
    site: int
    distance: Value
    most: int  # That passes.


class _Lowering(Rebuilder[TensorBuilder]):
    def __init__(self, sites: dict[Site, int]) -> None:
        super().__init__(TensorBuilder())
        self.sites = sites
        self.failure: _Failure | None = None  # None until the first check.
        # Checks that come after it. They join it late, so that no kernel has to run before that.
        self._measured: list[_Measure] = []
        self.stores: set[Op] = set()  # Updates that must change nothing after a failure.
        self.failure_after: dict[Op, _Failure | None] = {}  # Filled in for the ops that it has.
        self._manuals: list[Op] = []  # The manual computations around the present op.

    def run(self, region: Region, arguments: Values, failure: _Failure | None) -> list[Value]:
        """Inline a region that starts with this failure. Gives its results, then its own."""
        self.failure = failure
        return [*self.inline(region, arguments), *self._so_far()]

    def unless(self, failure: _Failure | None, value: Value, otherwise: Value) -> Value:
        if failure is None:
            return value
        return self.builder.select(self.builder.compare("EQ", failure.site, 0), value, otherwise)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Values:
        if op in self.stores and self._has_checked():
            choose = functools.partial(self.unless, self._settled())
            operands = made_conditional(self.builder, op, operands, choose)
        results = self._lowered(op, operands)
        if op in self.failure_after:
            self.failure_after[op] = self._settled()
        return results

    def _lowered(self, op: Op, operands: tuple[Value, ...]) -> Values:
        if op.kind is CHECK:
            self._check(op, operands[1])
            return operands[:1]
        if op.kind is hlo.GATHER and _is_checked_position(op.operands[1]):
            # It needs no clamping from below, and what that saves pays for most of the check.
            operands = operands[0], self.builder.convert(operands[1], _unsigned(operands[1]))
        if op.kind is hlo.WHILE and self._is_concerned(op):
            return self._loop(op, operands)
        if op.kind in (hlo.IF, hlo.CASE) and self._is_concerned(op):
            return self._branch(op, operands)
        if op.kind is sdy.MANUAL_COMPUTATION and self._is_concerned(op):
            return self._manual(op, operands)
        outer = self.failure, self._measured
        self.failure, self._measured = None, []  # Its regions may be isolated.
        results = self.keep(op, operands)
        assert not self._has_checked(), f"{op.kind} cannot hold a check"
        self.failure, self._measured = outer
        return results

    def _is_concerned(self, op: Op) -> bool:
        """Whether it holds a check, or a loop or a store that an earlier one must stop."""
        return any(
            inner.kind is CHECK
            or (self._has_checked() and (_must_stop(inner) or inner in self.stores))
            for inner in op.walk()
        )

    def _has_checked(self) -> bool:
        return self.failure is not None or bool(self._measured)

    def _settled(self) -> _Failure | None:
        builder = self.builder
        for site, distance, most in self._measured:
            has_failed = builder.compare("GT", distance, most)
            found = builder.select(has_failed, builder.scalar(site), builder.scalar(0))
            self.failure = self._earlier(
                self.failure, _Failure(found, builder.convert(distance, U64))
            )
        self._measured = []
        return self.failure

    def _so_far(self) -> _Failure:
        return self._settled() or _Failure(self.builder.scalar(0), self.builder.scalar(0, U64))

    def _earlier(self, first: _Failure | None, second: _Failure) -> _Failure:
        if first is None:
            return second
        return _Failure(*[self.unless(first, *pair) for pair in zip(second, first, strict=True)])

    def _check(self, op: Op, witness: Value) -> None:
        """Read as unsigned, a witness below the range is far above it, so one test serves."""
        builder = self.builder
        if witness.tensor.element.bits < I32.bits:
            witness = builder.convert(witness, I32)
        site = Site(op["check"], op.location, limits_of(witness.tensor.element))
        number, (low, high) = self.sites.setdefault(site, len(self.sites) + 1), site.allowed
        unsigned = _unsigned(witness)
        if site.is_index:  # These are the ops that the read makes anyway, so it shares them.
            is_from_end = builder.compare("LT", witness, 0)
            distance, most = builder.select(is_from_end, builder.add(witness, -low), witness), high
        else:
            distance, most = builder.subtract(witness, low), high - low
        distance = builder.convert(distance, unsigned)
        if distance.shape:
            attributes = {"dimensions": tuple(range(len(witness.shape))), "seldom_exceeds": most}
            operands = distance, builder.scalar(most, unsigned)
            maximum = builder.combiner(hlo.MAXIMUM, unsigned)
            (distance,) = builder.create(hlo.REDUCE, operands, attributes, [maximum])
        self._measured.append(_Measure(number, distance, most))
        if not witness.shape and len(self._measured) == 1:  # It has no kernel to wait for.
            self._settled()

    def _branch(self, op: Op, operands: tuple[Value, ...]) -> Values:
        outer = self._settled()
        arms = [self.builder.region((), lambda r=r: self.run(r, (), outer)) for r in op.regions]
        *results, site, distance = self.builder.create(op.kind, operands, op.attributes, arms)
        self.failure = _Failure(site, distance)
        return results

    def _loop(self, op: Op, operands: tuple[Value, ...]) -> Values:
        """The state is the loop's own, the failure, and perhaps the condition's outcome.

        A condition gives only its outcome. One that has checks is therefore computed before the
        loop and at the end of each trip, where it can add to the failure.
        """
        builder, (condition, body), count = self.builder, op.regions, len(operands)
        is_rotated = bool(checks_in(condition))

        def completed(*own: Value) -> list[Value]:
            outcome = self.inline(condition, own) if is_rotated else ()
            return [*own, *self._so_far(), *outcome]

        def test(*state: Value) -> Value:
            self.failure = None
            goes_on = state[-1] if is_rotated else self.inline(condition, state[:count])[0]
            if not _must_stop(op):
                return goes_on
            site = state[count]
            for manual in self._manuals if any(map(_communicates, op.walk())) else ():
                site = self._greatest(site, manual)  # No device may leave without the others.
            return builder.apply(hlo.AND, goes_on, builder.compare("EQ", site, 0))

        def step(*state: Value) -> list[Value]:
            self.failure = _Failure(*state[count : count + 2])
            return completed(*self.inline(body, state[:count]))

        results = builder.while_loop(completed(*operands), test, step)
        self.failure = _Failure(*results[count : count + 2])
        return results[:count]

    def _manual(self, op: Op, operands: tuple[Value, ...]) -> Values:
        """The devices agree on one of their failures, so that every rank raises the same error."""
        builder, (body,), outer = self.builder, op.regions, self._settled() or ()
        count, everywhere = len(operands), sdy.Sharding(op["out_shardings"][0].mesh, ())

        def agreeing(*tiles: Value) -> list[Value]:
            earlier = _Failure(*tiles[count:]) if outer else None
            *results, site, distance = self.run(body, tiles[:count], earlier)
            agreed = self._greatest(site, op)
            is_mine = builder.compare("EQ", site, agreed)
            offered = builder.select(is_mine, distance, builder.scalar(0, U64))
            return [*results, agreed, self._greatest(offered, op)]

        self._manuals.append(op)
        region = builder.region([*body.type.arguments, *[x.type for x in outer]], agreeing)
        self._manuals.pop()
        attributes = {
            **op.attributes,
            "in_shardings": sdy.PerValue([*op["in_shardings"], *[everywhere] * len(outer)]),
            "out_shardings": sdy.PerValue([*op["out_shardings"], everywhere, everywhere]),
        }
        types = [*op.types, *region.type.results[-2:]]
        results = builder.create(op.kind, [*operands, *outer], attributes, [region], types)
        self.failure = _Failure(*results[-2:])
        return results[:-2]

    def _greatest(self, x: Value, manual: Op) -> Value:
        attributes = over_axes(manual["out_shardings"][0].mesh, manual["manual_axes"])
        maximum = self.builder.combiner(hlo.MAXIMUM, x.tensor.element)
        return self.builder.create(hlo.ALL_REDUCE, [x], attributes, [maximum])[0]


def _unsigned(x: Value) -> ElementType:
    return U32 if x.tensor.element.bits <= U32.bits else U64


def _is_checked_position(starts: Value) -> bool:
    """Whether a gather's starts are one checked index, counted from the start if it is negative."""
    while op := starts.made_by(hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.CONVERT):
        starts = op.operands[0]
    if (counting := starts.made_by(hlo.SELECT)) is None:
        return False
    given = counting.operands[2]
    if widening := given.made_by(hlo.CONVERT):
        given = widening.operands[0]
    check = given.made_by(CHECK)
    return check is not None and issubclass(check["check"].error, IndexError)


def _must_stop(op: Op) -> bool:
    """Whether it is a loop that may never end."""
    return op.kind is hlo.WHILE and counted_trips(op) is None


def _communicates(op: Op) -> bool:
    return "replica_groups" in op.attributes or op.kind is hlo.COLLECTIVE_PERMUTE
