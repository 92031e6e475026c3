"""An index is a constant plus a weighted sum of atoms.

The operators keep it canonical and use its bounds, so that a division and a remainder which undo
each other disappear:

>>> i, j = Index.of(Var(0, 5)), Index.of(Var(1, 8))
>>> (i * 8 + j) // 8 == i, (i * 8 + j) % 8 == j, j // 4 * 4 + j % 4 == j
(True, True, True)

Any of its numbers may be an `Extent`, and then its bounds are formulas too. So the same holds for
rows of a run-time length, whose stride is that length:

>>> from plait.index.extents import Length
>>> n = Length("n", 17, 32)
>>> k = Index.of(Var(1, n))
>>> (i * n + k).high, (i * n + k) // n == i, (i * n + k) % n == k
((5*n - 1), True, True)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from plait.index.extents import bound, common_divisor, divide, is_multiple, least, sort_key
from plait.index.interning import Interned

# Merging nested divisions or remainders multiplies their numbers, and a chain of views would take
# those past 64 bits. A merge that gives a larger number than this is not made.
_LARGEST_MERGED = 1 << 40


class Atom(metaclass=Interned):
    low: int
    high: int  # Inclusive.
    variables: frozenset[Var]
    order: tuple[int, ...]  # Sorts terms the same way in every process, so that code is cached.
    depth = 0  # Of divisions inside divisions.


class Var(Atom):
    """A loop's counter, from 0 up to `extent`. `number` tells apart those of equal extent."""

    def __init__(self, number: int, extent: int) -> None:
        self.number, self.extent = number, extent
        self.bound = bound(extent)  # The most trips, for estimates and for the size of scratch.
        self.low, self.high = 0, extent - 1
        self.variables = frozenset([self])
        self.order = (0, number, sort_key(extent))

    def __repr__(self) -> str:
        return f"v{self.number}_{self.extent}"


class Div(Atom):
    """`argument // divisor`, rounded down."""

    def __init__(self, argument: Index, divisor: int) -> None:
        self.argument, self.divisor = argument, divisor
        self.low, self.high = argument.low // divisor, argument.high // divisor
        self.variables, self.depth = argument.variables, argument.depth + 1
        self.order = (1, sort_key(divisor), argument.fingerprint)

    def __repr__(self) -> str:
        return f"({self.argument}) // {self.divisor}"


class Mod(Atom):
    """`argument % divisor`, never negative."""

    def __init__(self, argument: Index, divisor: int) -> None:
        self.argument, self.divisor = argument, divisor
        self.low, self.high = 0, divisor - 1
        self.variables, self.depth = argument.variables, argument.depth + 1
        self.order = (2, sort_key(divisor), argument.fingerprint)

    def __repr__(self) -> str:
        return f"({self.argument}) % {self.divisor}"


class LookedUp(Protocol):
    variables: frozenset[Var]


class Lookup(Atom):
    """An integer that the program computes, clamped to `low..high`. `role` only sorts it."""

    def __init__(self, source: LookedUp, low: int, high: int, role: int) -> None:
        self.source: Any = source
        self.low, self.high, self.role = low, high, role
        self.variables = source.variables
        self.order = (3, role, sort_key(high))

    def __repr__(self) -> str:
        return f"clamp({self.source}, {self.low}, {self.high})"


class Index:
    __slots__ = ("_hash", "constant", "depth", "high", "lookups", "low", "terms", "variables")

    def __init__(self, constant: int = 0, weights: Mapping[Atom, int] | None = None) -> None:
        terms = [term for term in weights.items() if term[1] != 0] if weights else []
        terms.sort(key=lambda term: term[0].order)
        self.terms = tuple(terms)
        self.constant = self.low = self.high = constant
        self.variables: frozenset[Var] = frozenset()
        self.lookups: tuple[Lookup, ...] = ()
        self.depth = 0
        for atom, weight in terms:
            if type(weight) is int and weight > 0:  # Nearly every term, in half the time.
                low, high = weight * atom.low, weight * atom.high
            else:
                low, high = _scaled_bounds(atom, weight)
            self.low += low
            self.high += high
            self.variables |= atom.variables
            if isinstance(atom, (Div, Mod)):
                self.depth = max(self.depth, atom.depth)
                self.lookups = tuple(dict.fromkeys(self.lookups + atom.argument.lookups))
            elif isinstance(atom, Lookup):
                self.lookups += (atom,)
        self._hash = hash((constant, self.terms))

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(atom.low) if atom.low == atom.high else Index(0, {atom: 1})

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
        """The sum of indices, each times a weight."""
        weights: dict[Atom, int] = {}
        for index, factor in parts:
            constant += _accumulate(weights, index, factor)
        if len(weights) > 1:
            constant += _rejoin(weights)
        return Index(constant, weights)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            return Index.sum([(self, 1), (other, 1)])
        return self if other == 0 else Index(self.constant + other, dict(self.terms))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(self.constant * factor, {atom: w * factor for atom, w in self.terms})

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if coarse := rest.coarsened(divisor):
            step, steps, _ = coarse
            return whole + steps // (divisor // step)
        match rest.terms:
            case ((Div() as inner, 1),) if bound(inner.divisor * divisor) <= _LARGEST_MERGED:
                shifted = inner.argument + rest.constant * inner.divisor
                return whole + shifted // (inner.divisor * divisor)
            case ((Mod() as inner, 1),) if rest.constant == 0 and is_multiple(
                inner.divisor, divisor
            ):
                return whole + inner.argument // divisor % (inner.divisor // divisor)
        return whole + Index.of(Div(rest, divisor))

    def __mod__(self, divisor: int) -> Index:
        rest = self._split(divisor)[1]
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if coarse := rest.coarsened(divisor):
            step, steps, fine = coarse
            return steps % (divisor // step) * step + fine
        for atom, weight in rest.terms:
            if isinstance(atom, Mod) and is_multiple(atom.divisor * weight, divisor):
                weights = {other: w for other, w in rest.terms if other is not atom}
                constant = rest.constant + _accumulate(weights, atom.argument, weight)
                if (merged := Index(constant, weights)).magnitude <= _LARGEST_MERGED:
                    return merged % divisor
        return Index.of(Mod(rest, divisor))

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest`, where this is `whole * divisor + rest`."""
        whole = {atom: w // divisor for atom, w in self.terms if is_multiple(w, divisor)}
        rest = {atom: w for atom, w in self.terms if atom not in whole}
        quotient, remainder = divide(self.constant, divisor)
        return Index(quotient, whole), Index(remainder, rest)

    def coarsened(self, divisor: int) -> tuple[int, Index, Index] | None:
        """This as `step * steps + fine`, where `step` divides `divisor` and `0 <= fine < step`."""
        common = dict.fromkeys([common_divisor(w, divisor) for _, w in self.terms])
        for step in sorted([x for x in common if x != 1], key=bound, reverse=True):
            steps, fine = self._split(step)
            if (carry := fine.low // step) == fine.high // step:
                return step, steps + carry, fine - carry * step
        return None

    @property
    def magnitude(self) -> int:
        """A bound on the absolute value."""
        return max(-least(self.low), bound(self.high))

    def weight(self, atom: Atom) -> int:
        return next((w for other, w in self.terms if other is atom), 0)

    def parts(self) -> Iterator[Index]:
        """This index and, once each, those inside its divisions and remainders."""
        seen, pending = {self}, [self]
        while pending:
            yield (index := pending.pop())
            for atom, _ in index.terms:
                if isinstance(atom, (Div, Mod)) and atom.argument not in seen:
                    seen.add(atom.argument)
                    pending.append(atom.argument)

    def substitute(
        self, replace: Callable[[Atom], Index | None], done: dict[Atom, Index] | None = None
    ) -> Index:
        """Replace variables and lookups, and simplify again. `done` remembers earlier atoms."""
        done = {} if done is None else done
        for atom, _ in self.terms:
            if atom in done:
                continue
            if isinstance(atom, (Div, Mod)):
                argument = atom.argument.substitute(replace, done)
                is_div = isinstance(atom, Div)
                done[atom] = argument // atom.divisor if is_div else argument % atom.divisor
            else:
                done[atom] = replace(atom) or Index.of(atom)
        return Index.sum([(done[atom], weight) for atom, weight in self.terms], self.constant)

    @property
    def fingerprint(self) -> int:
        terms = [(atom.order, sort_key(weight)) for atom, weight in self.terms]
        return hash((sort_key(self.constant), *terms))

    def numbers(self) -> Iterator[int]:
        """The constants, weights, divisors and limits that computing it takes."""
        for part in self.parts():
            yield part.constant
            for atom, weight in part.terms:
                yield weight
                if isinstance(atom, (Div, Mod)):
                    yield atom.divisor
                elif isinstance(atom, Lookup):
                    yield atom.high

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Index)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        parts = [repr(atom) if w == 1 else f"{atom} * {w}" for atom, w in self.terms]
        return " + ".join(parts + [str(self.constant)] * (self.constant != 0 or not parts))


def _scaled_bounds(atom: Atom, weight: int) -> tuple[int, int]:
    """The least and the greatest value of `weight * atom`."""
    if least(weight) >= 0:
        return weight * atom.low, weight * atom.high
    if bound(weight) <= 0:
        return weight * atom.high, weight * atom.low
    ends = weight * atom.low, weight * atom.high
    return min(map(least, ends)), max(map(bound, ends))


def _accumulate(weights: dict[Atom, int], index: Index, factor: int) -> int:
    """Add `index * factor`'s terms to `weights`, and give its constant."""
    for atom, weight in index.terms:
        weights[atom] = weights.get(atom, 0) + weight * factor
    return index.constant * factor


def _rejoin(weights: dict[Atom, int]) -> int:
    """Put together the digits of one number, in place. Gives the constant that this frees."""
    for low in [atom for atom, w in weights.items() if w != 0 and isinstance(atom, Mod)]:
        weight, scale = weights[low], weights[low] * low.divisor
        for high, whole in _upper_digits(low, weights):
            divisions = [(atom, w) for atom, w in high.terms if isinstance(atom, (Div, Mod))]
            if divisions and all(weights.get(atom) == w * scale for atom, w in divisions):
                weights[low] = 0
                freed = _accumulate(weights, high, -scale) + _accumulate(weights, whole, weight)
                return freed + _rejoin(weights)
    return 0


def _upper_digits(low: Mod, weights: Mapping[Atom, int]) -> Iterator[tuple[Index, Index]]:
    """Pairs `high, whole` for which `high * low.divisor + low` is `whole`."""
    quotient = low.argument // low.divisor
    yield quotient, low.argument
    scale = weights[low] * low.divisor
    for other in [atom for atom, w in weights.items() if w == scale and isinstance(atom, Mod)]:
        if (high := quotient % other.divisor) == Index.of(other):
            yield high, Index.of(Mod(low.argument, low.divisor * other.divisor))
