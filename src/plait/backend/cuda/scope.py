"""A place in one thread's code: the loops around it, and what has been computed there.

A value is a list of scalars: one for each lane if it depends on the loop that has lanes, and
otherwise just one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from plait.backend.codegen.llvm import Val
from plait.backend.cuda.unit import ThreadCode
from plait.backend.kernel.nodes import Loops, Node
from plait.index import Atom, Div, Index, Lookup, Mod, Var
from plait.index.extents import least
from plait.ir import Kind

Lanes = Sequence[Val]


class ThreadScope:
    def __init__(
        self,
        code: ThreadCode,
        counters: Mapping[Var, Val] | None = None,
        outer: ThreadScope | None = None,
    ) -> None:
        self.code = code
        self._outer = outer
        self._own = frozenset(counters or ())  # Such a loop hides an outer one of its variable.
        self.counters: dict[Var, Val] = {**(outer.counters if outer else {}), **(counters or {})}
        self.vector: Var | None = None  # The loop that has lanes. Its counter is the first's.
        self.lanes = 1
        if outer and outer.vector not in self._own:
            self.vector, self.lanes = outer.vector, outer.lanes
        self._values: dict[Node, Lanes] = {}
        self._atoms: dict[tuple[Atom, int], Val] = {}

    @property
    def known(self) -> frozenset[Var]:
        return frozenset(self.counters)

    def at(self, loops: Loops, position: Val, lanes: int = 1) -> ThreadScope:
        """The scope of a trip of some loops, which `position` counts through, `lanes` at a time."""
        counters, rest = {}, position * lanes if lanes > 1 else position
        for variable in reversed(loops[1:]):
            rest, counters[variable] = self.code.divide(rest, variable.extent)
        inner = ThreadScope(self.code, counters | dict.fromkeys(loops[:1], rest), self)
        if lanes > 1:
            assert inner.lanes == 1
            inner.vector, inner.lanes = loops[-1], lanes
        return inner

    def lanes_of(self, subject: Node | Index) -> range:
        return range(self.lanes if self.vector in subject.variables else 1)

    def _visible(self, variables: frozenset[Var]) -> Iterator[ThreadScope]:
        """This scope, and those around it in which the variables mean the same."""
        scope: ThreadScope | None = self
        while scope:
            yield scope
            scope = scope._outer if scope._own.isdisjoint(variables) else None

    def __contains__(self, node: Node) -> bool:
        return any(node in scope._values for scope in self._visible(node.variables))

    def __setitem__(self, node: Node, values: Lanes) -> None:
        self._values[node] = values

    def value(self, node: Node, lane: int = 0) -> Val:
        values = next(s._values[node] for s in self._visible(node.variables) if node in s._values)
        return values[lane % len(values)]

    def index(self, index: Index, lane: int = 0) -> Val:
        """The constant is added last, where it can become an access's displacement."""
        parts, constant = [], index.constant
        for atom, weight in index.terms:
            constant += weight * lane * (atom is self.vector)
            value = self._atom(atom, lane)
            parts.append(value if weight == 1 else value * weight)
        if not parts:
            return self.code.index(constant)
        total = sum(parts[1:], parts[0])
        return total if constant == 0 else total + constant

    def _atom(self, atom: Atom, lane: int) -> Val:
        if isinstance(atom, Var):
            return self.counters[atom]
        key = atom, lane if self.vector in atom.variables else 0
        if key not in self._atoms:
            compute = self._clamped if isinstance(atom, Lookup) else self._divided
            self._atoms[key] = compute(atom, lane)
        return self._atoms[key]

    def _divided(self, atom: Atom, lane: int) -> Val:
        """Unsigned division rounds down, so a negative argument is first shifted up."""
        assert isinstance(atom, (Div, Mod))
        shift = max(0, -least(atom.argument.low // atom.divisor))
        argument = self.index(atom.argument + shift * atom.divisor, lane)
        quotient, remainder = self.code.divide(argument, atom.divisor)
        return remainder if isinstance(atom, Mod) else quotient - shift

    def _clamped(self, atom: Atom, lane: int) -> Val:
        assert isinstance(atom, Lookup)
        code, value = self.code, self.value(atom.source, lane)
        is_signed = atom.source.element.kind is Kind.SIGNED
        value = value.resize(max(value.bits, code.index_bits), is_signed)
        if is_signed:
            value = code.intrinsic("smax", value, atom.low)
        value = code.intrinsic("smin" if is_signed else "umin", value, atom.high)
        return value.resize(code.index_bits)
