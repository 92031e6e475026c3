"""Rebuilds trees of selects, so that each value enters once and long chains become shallow.

Every place where a value enters a tree costs a multiplexer for each of its bits. So

    a ? x : (b ? y : (c ? x : z))    becomes    (a | ~b & c) ? x : (b ? y : z)

All the constants count as one value, since a choice among them takes next to no gates.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.hardware.analysis.costs import Timing
from plait.hardware.opt.builder import CircuitBuilder
from plait.hardware.opt.selects import prioritised
from plait.ir import Op, Region, Value

_SHORTEST_CHAIN = 5  # In tests. A shorter one is at most a gate deeper than a balanced tree.
_MAX_NESTING = 8
_MAX_HOISTED = 8  # Values for each tree. Each takes a walk over it.


class _Test(NamedTuple):
    selector: Value
    position: int
    is_negated: bool = False


class _Branches(NamedTuple):
    """The arm of the first test that holds, or else the last arm."""

    tests: list[_Test]
    arms: list[_Branches | Value]
    is_flat: bool  # Whether to build one `priority_sel`, and not a chain of two-way selects.


_Tree = _Branches | Value
_Group = Value | None  # A leaf, or None for all the constants.


class SelectTrees:
    """Finds the trees of one body that are worth rebuilding. `roots` holds the last op of each."""

    def __init__(self, body: Region, uses: Mapping[Value, int], timing: Timing) -> None:
        self.uses, self.timing = uses, timing
        self.inner: set[Op] = set()
        self.flattens = False
        self.roots: dict[Op, tuple[_Branches, list[_Group]]] = {}
        for op in reversed(body.ops):
            if _is_branch(op) and op not in self.inner:
                self.flattens = False
                tree = self._read(op, 0)
                if (repeated := _repeated(tree, width(op.result))) or self.flattens:
                    self.roots[op] = tree, repeated

    def _read(self, op: Op, nesting: int) -> _Branches:
        """The select and those that only it uses. It follows each `else` without recursing."""
        tests: list[_Test] = []
        arms: list[_Tree] = []
        links = [op]
        for link in links:
            selector, *cases, rest = link.operands
            if link.kind is bits.PRIORITY_SEL:
                tests += [_Test(selector, position) for position in range(len(cases))]
            else:
                goes_on_if_set = self._priority(rest) > self._priority(cases[0])
                tests.append(_Test(selector, 0, goes_on_if_set))
                cases, rest = (cases, rest) if goes_on_if_set else ([rest], cases[0])
            for case in cases:
                inner = self._absorbed(case) if nesting < _MAX_NESTING else None
                arms.append(self._read(inner, nesting + 1) if inner else case)
            links += [inner] if (inner := self._absorbed(rest)) else []
        is_long = len(links) >= _SHORTEST_CHAIN
        self.flattens |= is_long
        is_flat = is_long or any(link.kind is bits.PRIORITY_SEL for link in links)
        return _Branches(tests, [*arms, rest], is_flat)

    def _is_private(self, arm: Value) -> bool:
        return arm.op is not None and _is_branch(arm.op) and self.uses[arm] == 1

    def _priority(self, arm: Value) -> tuple[bool, float]:
        return self._is_private(arm), self.timing.ready[arm]

    def _absorbed(self, arm: Value) -> Op | None:
        if arm.op is None or not self._is_private(arm):
            return None
        self.inner.add(arm.op)
        return arm.op

    def rebuilt(self, root: Op, b: CircuitBuilder, mapping: Mapping[Value, Value]) -> Value:
        """Build the tree anew, on the values that `mapping` gives for the old ones."""

        def built(tree: _Tree, leaf: Callable[[Value], Value] = mapping.__getitem__) -> Value:
            if isinstance(tree, Value):
                return leaf(tree)
            tests = [b.bit(mapping[test.selector], test.position) for test in tree.tests]
            tests = [
                b.invert(x) if t.is_negated else x for x, t in zip(tests, tree.tests, strict=True)
            ]
            arms = [built(arm, leaf) for arm in tree.arms]
            if tree.is_flat:
                return prioritised(b, b.concat(*reversed(tests)), arms)
            result = arms.pop()
            for test, arm in zip(reversed(tests), reversed(arms), strict=True):
                result = b.choose(test, arm, result)
            return result

        def hoisted(tree: _Tree, groups: list[_Group]) -> Value:
            if not groups:
                return built(tree)
            inside = _pruned(tree, lambda leaf: _group(leaf) is groups[0])
            outside = _pruned(tree, lambda leaf: _group(leaf) is not groups[0])
            if inside is None or outside is None:
                return built(tree)
            is_chosen = built(tree, lambda leaf: b.literal(_group(leaf) is groups[0], 1))
            return b.choose(is_chosen, built(inside), hoisted(outside, groups[1:]))

        return hoisted(*self.roots[root])


def _is_branch(op: Op) -> bool:
    is_two_way = op.kind is bits.SEL and len(op.operands) == 3 and width(op.operands[0]) == 1
    return is_two_way or op.kind is bits.PRIORITY_SEL


def _group(leaf: Value) -> _Group:
    return leaf if constant(leaf) is None else None


def _leaves(tree: _Tree) -> Iterator[Value]:
    if isinstance(tree, Value):
        yield tree
    else:
        for arm in tree.arms:
            yield from _leaves(arm)


def _repeated(tree: _Branches, count: int) -> list[_Group]:
    """The values whose extra multiplexers cost more than a test of whether they are chosen."""
    uses = Counter(map(_group, _leaves(tree)))
    if len(uses) == 1:
        return []
    half = uses.total() / 2
    return [g for g, n in uses.most_common(_MAX_HOISTED) if (n - 1) * count > n + half]


def _pruned(tree: _Tree, keeps: Callable[[Value], bool]) -> _Tree | None:
    """A tree that agrees with this one whenever it chooses a leaf that is kept."""
    if isinstance(tree, Value):
        return tree if keeps(tree) else None
    kept = {i: part for i, arm in enumerate(tree.arms) if (part := _pruned(arm, keeps)) is not None}
    if len(kept) <= 1:
        return next(iter(kept.values()), None)
    return _Branches([tree.tests[i] for i in list(kept)[:-1]], list(kept.values()), tree.is_flat)
