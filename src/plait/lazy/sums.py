"""Keeps a pending sum to one value, whatever is stored around it and whenever that is.

The last bits of a long sum, or of a matrix product, depend on the kernel that computes it. If
`s = x.sum(1)` were computed once inside `s.max()` and again inside `s == top`, no row might match.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Op, Rebuilder, Value
from plait.lazy.nodes import Node, Step
from plait.system import memory_bytes

_MOST_MEMORY_SHARE = 8  # A value over an eighth of the memory exists only by being fused away.


def sums_to_store(held: Iterable[Node], stored: Container[Node]) -> list[Node]:
    """What else to store, so that no held node will compute one of its sums a second time.

    That is the held node or the sums behind it, whichever is smaller.
    """
    behind: dict[Node, tuple[Node, ...]] = {}
    chosen: list[Node] = []
    for node in held:
        sums = _nearest_sums(node, stored, behind)
        are_smaller = sum(x.spec.nbytes for x in sums) < node.spec.nbytes
        if sums:
            chosen += sums if are_smaller else [node]
    return [node for node in chosen if node.spec.nbytes * _MOST_MEMORY_SHARE <= memory_bytes()]


def _nearest_sums(
    root: Node, stored: Container[Node], found: dict[Node, tuple[Node, ...]]
) -> tuple[Node, ...]:
    """The pending sums that evaluating `root` later would come to first. `found` remembers."""
    pending = [root]
    while pending:
        node = pending.pop()
        operands = node.operands
        if node.value is not None or node in stored or type(node) is not Node:
            found[node] = ()  # The live results of a group are always stored.
        elif node.origin.regroups:
            found[node] = (node,)
        elif missing := [x for x in operands if x not in found]:
            pending += [node, *missing]
        else:
            found[node] = tuple(dict.fromkeys(s for x in operands for s in found[x]))
    return found[root]


def round_held_products(nodes: Iterable[Node], held: Container[Node]) -> bool:
    """Have each sum of a held product add it as rounded, as it would if it were stored by now.

    Tells whether any node changed.
    """
    has_changed = False
    for node in nodes:
        step = node.origin
        if isinstance(step, Step) and step.regroups:
            if any(x in held and x.origin.multiplies for x in node.operands):
                node.origin = _uncontracted(step)
            has_changed |= node.origin is not step
    return has_changed


@lru_cache(maxsize=256)
def _uncontracted(step: Step) -> Step:
    body = _Uncontracted(Builder()).region(step.body)
    return step if body is step.body else Step(body)


class _Uncontracted(Rebuilder[Builder]):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not hlo.REDUCE or "contracts" in op.attributes:
            return self.keep(op, operands)
        attributes = {**op.attributes, "contracts": False}
        return self.builder.create(op.kind, operands, attributes, op.regions, op.types)
