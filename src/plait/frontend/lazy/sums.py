"""Keeps a pending sum to one value, whatever is stored around it and whenever that is.

The last bits of a long sum, or of a matrix product, depend on the kernel that computes it. If
`s = x.sum(1)` were computed once inside `s.max()` and again inside `s == top`, no row might match.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from plait.frontend.lazy.nodes import Node, Step, contracts_given_terms
from plait.frontend.lazy.recipes import step_from
from plait.ir import Builder, Op, Rebuilder, Value
from plait.system import memory_bytes

_MOST_VIEWS = 3  # A longer chain may be growing in a loop, and compile anew on each trip.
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
            chosen += sums if are_smaller else keeping_views([node])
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


def keeping_views(held: Iterable[Node]) -> list[Node]:
    """What to store for the held nodes: for a view of floats, only the value that it rearranges.

    A matrix product takes its terms in the order that suits its factors' layout, so `a.T @ v` would
    change once `a.T` was stored. Reading through the view again costs next to nothing.
    """
    sources = [_behind_views(node)[-1] for node in held]
    return [x for x in sources if x.value is None and not _is_constant(x) and type(x) is Node]


def _behind_views(node: Node) -> list[Node]:
    """The node, and what it views in turn. Only the node, if those are many or much larger."""
    chain = [node]
    while len(chain) <= _MOST_VIEWS:
        operands = chain[-1].operands
        if chain[-1].value is not None or not chain[-1].origin.rearranges or len(operands) != 1:
            return chain
        if operands[0].spec.nbytes > 2 * node.spec.nbytes:
            break
        chain.append(operands[0])
    return [node]


def _is_constant(node: Node) -> bool:
    return node.origin.rearranges and not node.operands


def round_held_terms(nodes: Iterable[Node], held: Container[Node]) -> bool:
    """Have each sum add held products as rounded, as it would if they were stored by now.

    Tells whether any node changed.
    """
    has_changed = False
    for node in nodes:
        step = node.origin
        terms = (x for operand in node.operands for x in _behind_views(operand))
        if isinstance(step, Step) and step.may_contract and any(x in held for x in terms):
            node.origin, has_changed = _uncontracted(step), True
    return has_changed


def is_summing_products(node: Node) -> bool:
    """Whether the node may be a step of `(x * y).mean()`: the product, the sum or the quotient.

    The caller holds the product until that is over, so evaluating now would round the terms.
    """
    pending = [x for x in node.operands if x.value is None]
    sums = [x for x in (node, *(pending if len(pending) == 1 else ())) if x.origin.regroups]
    terms = [node, *(x for total in sums for x in total.operands)]
    return any(x.value is None and x.origin.multiplies for x in terms)


@lru_cache(maxsize=256)
def _uncontracted(step: Step) -> Step:
    return step_from(_with_rounded_terms, step)


def _with_rounded_terms(step: Step) -> Step:
    return Step(_Uncontracted(Builder()).region(step.body))


class _Uncontracted(Rebuilder[Builder]):
    """Marks the sums whose terms are given to the step. Its own products are never stored."""

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if not contracts_given_terms(op):
            return self.keep(op, operands)
        attributes = {**op.attributes, "contracts": False}
        return self.builder.create(op.kind, operands, attributes, op.regions, op.types)
