"""Shares partial sums among sums that have terms in common, such as those of a prefix sum."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects import bits
from plait.hardware.analysis.costs import Timing, cost
from plait.hardware.opt.common_pairs import MAX_PAIRS, Additions, fewest_additions, pair_count
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Type, Value
from plait.opt.rewrite import count_uses

_MAX_TERMS = 256  # In one sum. A longer one is cut, so that reading a chain takes linear time.


class _Regrouping(NamedTuple):
    terms: list[Value]
    additions: Additions
    roots: dict[Op, int]  # The number of each sum that is needed, among the additions' results.


def share_partial_sums(body: Region) -> Region:
    """Regroup the additions of each width, if fewer then give the same sums no later."""
    adders: dict[Type, list[Op]] = defaultdict(list)
    for op in body.ops:
        if op.kind is bits.ADD:
            adders[op.result.type].append(op)
    networks = [ops for ops in adders.values() if _has_shared_operand(ops)]
    if not networks:
        return body
    uses, timing = count_uses(body), Timing(body)
    found = [regrouping for ops in networks if (regrouping := _regrouped(ops, uses, timing))]
    return _Regrouper(body, found).run() if found else body


def _has_shared_operand(adders: Sequence[Op]) -> bool:
    return len({v for op in adders for v in op.operands}) < 2 * len(adders)


def _regrouped(adders: Sequence[Op], uses: dict[Value, int], timing: Timing) -> _Regrouping | None:
    unit = max(cost(op).delay for op in adders)
    terms: dict[Value, int] = {}
    sums: dict[Value, frozenset[int]] = {}
    levels: dict[Value, int] = {}  # In adders.
    inner_uses: dict[Value, int] = defaultdict(int)

    def as_term(value: Value) -> frozenset[int]:
        levels.setdefault(value, round(timing.ready[value] / unit))
        return frozenset([terms.setdefault(value, len(terms))])

    for op in adders:
        left, right = (sums.get(operand) or as_term(operand) for operand in op.operands)
        if left.isdisjoint(right) and len(left | right) <= _MAX_TERMS:  # Else it is a term itself.
            sums[op.result] = left | right
            levels[op.result] = 1 + max(levels[operand] for operand in op.operands)
            for operand in op.operands:
                inner_uses[operand] += 1
    roots = [total for total in sums if uses[total] > inner_uses[total]]
    rows = [sums[root] for root in roots]
    if len(rows) < 2 or pair_count(rows) > MAX_PAIRS:
        return None
    additions = fewest_additions(rows, [levels[v] for v in terms], [levels[v] for v in roots])
    numbers = {v.op: n for v, n in zip(roots, additions.results, strict=True) if v.op}
    return (
        _Regrouping(list(terms), additions, numbers) if len(additions.steps) < len(sums) else None
    )


class _Regrouper(Sweep):
    def __init__(self, body: Region, found: Sequence[_Regrouping]) -> None:
        super().__init__(body)
        self.regroupings = {root: regrouping for regrouping in found for root in regrouping.roots}

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op not in self.regroupings:
            return None
        terms, additions, roots = self.regroupings[op]
        return additions.built(roots[op], lambda n: self.mapping[terms[n]], self.builder, bits.ADD)
