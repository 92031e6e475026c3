"""Questions about a loop's body: what can leave the loop, and how indices move along it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from plait.backend.kernel.loops import all_indices
from plait.backend.kernel.nodes import Load, Node, Reduce, Store, Within, walk
from plait.index import Atom, Div, Index, Mod, Var
from plait.index.extents import bound, constant_term, is_fixed, least

_SHORTEST_SEGMENT = 6  # In trips. Shorter ones cost more to find than the gathers that they spare.
# In trips. In a shorter loop, masks test conditions more cheaply than segments do.
_SHORTEST_CUT_LOOP = 128
_LONG_STRIDE = 64  # In elements: more than any record that is read with shuffles.

# What stays the same along a segment of a loop's trips: a quotient or a condition.
Steady = Div | Within


def invariants(roots: Iterable[Node], known: frozenset[Var]) -> list[Node]:
    """The largest parts of `roots` that depend only on the `known` variables."""
    found: dict[Node, None] = {}
    seen: set[tuple[Node, frozenset[Var]]] = set()
    pending = [(root, known) for root in roots][::-1]
    while pending:
        node, known = item = pending.pop()
        if item in seen:
            continue
        seen.add(item)
        if node.variables <= known and not isinstance(node, (Store, Reduce)):
            found[node] = None
        elif isinstance(node, Reduce):
            pending += [(x, known.difference(node.loops)) for x in node.inputs]
            pending += [(x, known) for x in node.initial]
        else:
            pending += [(child, known) for child in reversed(node.children)]
    return list(found)


def needed_before(reduce: Reduce) -> list[Node]:
    """What must be computed before a reduction's loops start."""
    return invariants([reduce], reduce.variables)


def varying(roots: Iterable[Node], variable: Var) -> Iterator[Node]:
    """The nodes that depend on `variable`."""

    def keep(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if variable in node.variables]

    return walk(keep(roots), lambda node: keep(node.children))


class Neighbours:
    """Finds the loads whose addresses differ only by a small constant, as a record's fields do."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._families: dict[object, list[Load]] = {}
        loads = dict.fromkeys(node for node in nodes if isinstance(node, Load))
        for load in sorted(loads, key=lambda load: constant_term(load.address.constant)):
            self._families.setdefault(self._family(load), []).append(load)

    @staticmethod
    def _family(load: Load) -> object:
        offset = load.address.constant
        return load.buffer, load.address.terms, offset - constant_term(offset), load.guard

    def around(self, load: Load, most_span: int) -> list[Load]:
        """The load and its neighbours, in order of address."""
        record: list[Load] = []
        for other in self._families.get(self._family(load), ()):
            if record and other.address.constant - record[0].address.constant >= most_span:
                if load in record:
                    break
                record = []
            record.append(other)
        return record if load in record else [load]


def quotient_of(atom: Div | Mod) -> Div:
    return Div(atom.argument, atom.divisor)


def slope(index: Index, variable: Var | None, steady: Container[Steady] = ()) -> int | None:
    """How much the index grows from one trip to the next; None if that varies."""
    total = 0
    for atom, weight in index.terms:
        step = _atom_slope(atom, variable, steady)
        if step is None:
            return None
        total += weight * step
    return total


def distance(step: int | None) -> int:
    """How many elements apart a slope puts neighbouring trips; 0 if it is irregular.

    One that depends on a run-time length counts as long, since no shuffle can be chosen for it.
    """
    if step is None:
        return 0
    return abs(step) if is_fixed(step) else max(bound(step), -least(step), _LONG_STRIDE)


def _atom_slope(atom: Atom, variable: Var | None, steady: Container[Steady]) -> int | None:
    if variable not in atom.variables:
        return 0
    if not isinstance(atom, (Div, Mod)):
        return 1 if atom is variable else None
    inner = slope(atom.argument, variable, steady)
    if inner == 0 or (inner is not None and quotient_of(atom) in steady):
        return inner if isinstance(atom, Mod) else 0
    return None


def steady_parts(roots: Iterable[Node], variable: Var, known: frozenset[Var]) -> dict[Steady, int]:
    """The quotients and conditions that seldom change along a loop, and their arguments' slopes.

    Cutting the loop wherever one of them changes leaves segments in which every index is affine.
    That is how reshapes, rolls and padding come to be read with plain vector loads.
    """
    nodes = list(varying(roots, variable))
    known |= {variable}
    atoms = [atom for index in all_indices(nodes) for atom, _ in index.terms]
    quotients = dict.fromkeys(quotient_of(a) for a in atoms if isinstance(a, (Div, Mod)))
    found: dict[Steady, int] = {}

    def fixed_slope(index: Index) -> int | None:
        step = slope(index, variable, found)
        return step if step is not None and is_fixed(step) else None

    for quotient in sorted(quotients, key=lambda atom: atom.depth):
        step = fixed_slope(quotient.argument)
        if (
            step
            and quotient.variables <= known
            and bound(quotient.divisor) >= _SHORTEST_SEGMENT * abs(step)
        ):
            found[quotient] = step
    for node in nodes if variable.bound >= _SHORTEST_CUT_LOOP else ():
        is_known = node.variables <= known
        if is_known and isinstance(node, Within) and (step := fixed_slope(node.index)):
            found[node] = step
    return found
