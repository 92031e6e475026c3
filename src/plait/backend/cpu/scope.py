"""A place in the generated code: the loops around it, and what has been computed there.

At most one loop is a vector loop, whose lanes are consecutive trips. Whatever does not depend on
it stays a scalar.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import NamedTuple

from plait.backend.codegen.llvm import Code, Val
from plait.backend.cpu.unit import KernelCode
from plait.backend.kernel.analysis import Steady, quotient_of, slope
from plait.backend.kernel.nodes import Node
from plait.index import Atom, Div, Index, Lookup, Mod, Var
from plait.index.extents import bound, is_fixed, least
from plait.ir import Kind

_NARROW_INDEX = 1 << 30  # Vectors of indices below this are 32 bits wide.
_MOST_COUNTED_WRAPS = 2  # A quotient by a run-time length with so few steps is found by comparing.


class SavedRow(NamedTuple):
    """A node's values along a loop, saved in memory."""

    variable: Var
    pointer: Val
    is_padded: bool = False  # Whether a vector may be written past the end, with no mask.


class Scope:
    """The counters of the loops around one place, and the values that are in registers there."""

    def __init__(self, code: KernelCode, keep: frozenset[Node] = frozenset()) -> None:
        self.code = code
        self.keep = keep  # The nodes to save, when a reduction's loop first computes them.
        self.counters: dict[Var, Val] = {}  # The vector loop's is its first lane's.
        self.vector: Var | None = None
        self.lanes = 1
        self.mask: Val | None = None  # The lanes that are real trips; None for all.
        self.steady: dict[Steady, Val] = {}
        self.values: dict[Node, Val] = {}
        self.rows: dict[Node, SavedRow] = {}
        self._scalars: dict[Index | Atom, Val] = {}
        self._vectors: dict[Atom, Val] = {}

    @property
    def known(self) -> frozenset[Var]:
        return frozenset(self.counters)

    def inside(self, variable: Var, counter: Val) -> Scope:
        """The scope of one trip of a loop. The loop may hide an outer one of the same variable."""
        inner = copy.copy(self)
        inner.counters = {v: at for v, at in self.counters.items() if v is not variable}
        inner.counters[variable] = counter
        inner.steady = {k: v for k, v in self.steady.items() if variable not in k.variables}
        inner.values = {k: v for k, v in self.values.items() if variable not in k.variables}
        inner._scalars = {k: v for k, v in self._scalars.items() if variable not in k.variables}
        inner._vectors = {k: v for k, v in self._vectors.items() if variable not in k.variables}
        inner.rows = {
            node: row
            for node, row in self.rows.items()
            if variable is row.variable or variable not in node.variables
        }
        if variable is self.vector:
            inner.vector, inner.lanes, inner.mask = None, 1, None
        return inner

    def across(
        self,
        variable: Var,
        counter: Val,
        lanes: int,
        mask: Val | None = None,
        steady: Mapping[Steady, Val] | None = None,
    ) -> Scope:
        """The scope of `lanes` trips at once."""
        inner = self.inside(variable, counter)
        inner.vector, inner.lanes, inner.mask = variable, lanes, mask
        inner.steady, inner._vectors = dict(steady or {}), {}
        return inner

    def lanes_of(self, node: Node) -> int:
        return self.lanes if self.vector in node.variables else 1

    def slope(self, index: Index) -> int | None:
        return slope(index, self.vector, self.steady)

    def scalar(self, index: Index) -> Val:
        """The index in the first lane, as an `i64`."""
        if index not in self._scalars:
            self._scalars[index] = self._sum(index)
        return self._scalars[index]

    def outer_and_inner(self, index: Index) -> list[Index]:
        """The index's terms, with those that the innermost loop moves apart from the others."""
        innermost = next(reversed(self.counters), None)
        outer = {atom: w for atom, w in index.terms if innermost not in atom.variables}
        inner = {atom: w for atom, w in index.terms if atom not in outer}
        return [Index(0, terms) for terms in (outer, inner) if terms]

    def _sum(self, index: Index) -> Val:
        if not index.terms:
            return self.code.constant(index.constant, "i64")
        if index.constant != 0:
            return self.scalar(index - index.constant) + self.code.size(index.constant)
        # Outer loops come first, so that LLVM finds their part of the sum invariant.
        depths = {variable: depth for depth, variable in enumerate(self.counters)}
        terms = sorted(
            index.terms, key=lambda t: max(map(depths.__getitem__, t[0].variables), default=-1)
        )
        parts = [self._term(atom, weight) for atom, weight in terms]
        return sum(parts[1:], parts[0])

    def _term(self, atom: Atom, weight: int) -> Val:
        """An atom times its weight.

        A long stride is an argument too, unless it undoes a division or moves the lanes.
        """
        if isinstance(atom, Var) and atom is not self.vector and weight != 1:
            return self._scalar_atom(atom) * self.code.size(weight)
        return _scaled(self._scalar_atom(atom), weight)

    def _scalar_atom(self, atom: Atom) -> Val:
        if isinstance(atom, Var):
            return self.counters[atom]
        if atom not in self._scalars:
            self._scalars[atom] = self._computed_atom(atom)
        return self._scalars[atom]

    def _computed_atom(self, atom: Atom) -> Val:
        if isinstance(atom, Lookup):
            return self._clamped(atom).resize(64, signed=True)
        assert isinstance(atom, (Div, Mod))
        quotient = self.steady.get(quotient_of(atom))
        if quotient is None:
            return _divided(atom, self.scalar(atom.argument))
        if isinstance(atom, Div):
            return quotient
        return self.scalar(atom.argument) - quotient * divisor_of(self.code, atom)

    def lanewise(self, index: Index) -> Val:
        """The index in each lane: a scalar if they are all equal."""
        step = self.slope(index)
        if step == 0:
            return self.scalar(index)
        bits = 32 if index.magnitude < _NARROW_INDEX else 64
        irregular = {a: w for a, w in index.terms if self.slope(Index(0, {a: 1})) is None}
        regular = index - Index(0, irregular) if irregular else index
        step = self.slope(regular)
        assert step is not None
        total = self.scalar(regular).resize(bits) + self.lane_offsets(step, bits)
        for atom, weight in irregular.items():
            total += _scaled(self._vector_atom(atom).resize(bits, signed=True), weight)
        return total

    def lane_offsets(self, step: int, bits: int) -> Val:
        """0, `step`, twice that and so on."""
        if is_fixed(step):
            return self.code.vector([lane * step for lane in range(self.lanes)], f"i{bits}")
        return self.code.vector(range(self.lanes), f"i{bits}") * step

    def _vector_atom(self, atom: Atom) -> Val:
        if atom not in self._vectors:
            if isinstance(atom, (Div, Mod)):
                self._vectors[atom] = _divided(atom, self.lanewise(atom.argument))
            else:
                assert isinstance(atom, Lookup)
                self._vectors[atom] = self._clamped(atom)
        return self._vectors[atom]

    def _clamped(self, lookup: Lookup) -> Val:
        code, value = self.code, self.values[lookup.source]
        bits = 64 if value.bits == 64 or bound(lookup.high) >= _NARROW_INDEX else 32
        high = code.size(lookup.high).resize(bits)
        if lookup.source.element.kind is not Kind.SIGNED:
            return code.intrinsic("umin", value.resize(bits), high)
        value = code.intrinsic("smax", value.resize(bits, signed=True), lookup.low)
        return code.intrinsic("smin", value, high)


def _scaled(value: Val, weight: int) -> Val:
    return value if weight == 1 else value * weight


def divisor_of(code: Code, atom: Div | Mod, bits: int = 64) -> Val:
    """The divisor, or 1 in place of a run-time length of 0, whose array has nothing to read."""
    divisor = code.constant(atom.divisor, f"i{bits}")
    return divisor if least(atom.divisor) else code.intrinsic("smax", divisor, 1)


def _divided(atom: Div | Mod, argument: Val) -> Val:
    """The quotient or the remainder, rounded down.

    Unsigned division is quicker and rounds down, so a negative argument is first shifted up.
    """
    quotient = quotient_of(atom)
    low, high = least(quotient.low), bound(quotient.high)
    if not is_fixed(atom.divisor) and high - low <= _MOST_COUNTED_WRAPS:
        return _by_comparing(atom, argument, low, high)
    shift = max(0, -(least(atom.argument.low) // max(1, least(atom.divisor))))
    if bound(atom.divisor) * (shift + 1) >= _NARROW_INDEX:
        argument = argument.resize(64, signed=True)
    divisor = divisor_of(argument.code, atom, argument.bits)
    if shift:
        argument += divisor * shift
    if isinstance(atom, Mod):
        return argument.code.binary("urem", argument, divisor)
    shifted = argument.code.binary("udiv", argument, divisor)
    return shifted - shift if shift else shifted


def _by_comparing(atom: Div | Mod, argument: Val, low: int, high: int) -> Val:
    """As `_divided`, for a quotient from `low` to `high`. No instruction divides a vector."""
    if bound(atom.divisor) * max(-low, high, 1) >= _NARROW_INDEX:
        argument = argument.resize(64, signed=True)
    divisor, quotient = divisor_of(argument.code, atom, argument.bits), argument.like(low)
    for multiple in range(low + 1, high + 1):
        quotient += (argument >= divisor * multiple).resize(argument.bits)
    return quotient if isinstance(atom, Div) else argument - quotient * divisor
