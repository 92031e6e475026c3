"""Reads a sort's comparator as a list of keys, so that NumPy can do the sorting.

A comparator has keys when it has the form `k(a) < k(b) or (k(a) == k(b) and ...)`, where `k` is
any computation that it applies to both sides alike. JAX's, for example, first makes zeros and
NaNs canonical.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import permutations
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.ir import Op, Region, Value
from plait.ir.attributes import attribute_key

_FIRST, _SECOND = frozenset([0]), frozenset([1])


class Key(NamedTuple):
    value: Value  # In the comparator, where it is computed from the first side's elements.
    is_descending: bool
    is_total_order: bool


class _Term(NamedTuple):
    formula: int  # Equal for values that are computed in the same way from either side.
    sides: frozenset[int]


def sort_keys(comparator: Region) -> list[Key] | None:
    """The keys, most significant first, or None if the comparator is not known to have any."""
    terms = _terms(comparator)
    keys, rest = [], comparator.results[0]
    while step := _leading_key(terms, rest):
        key, rest = step
        keys.append(key)
    last = _compared(terms, rest, "LT", "GT")
    return [*keys, last] if last else None


def _terms(comparator: Region) -> dict[Value, _Term]:
    formulas: dict[Hashable, int] = {}

    def term(formula: Hashable, sides: frozenset[int]) -> _Term:
        return _Term(formulas.setdefault(formula, len(formulas)), sides)

    terms = {value: term(value, frozenset()) for value in comparator.captures()}
    for i, argument in enumerate(comparator.arguments):
        terms[argument] = term(i // 2, frozenset([i % 2]))
    for op in comparator.ops:
        operands = [terms[operand] for operand in op.operands]
        inputs = tuple([operand.formula for operand in operands])
        sides = frozenset[int]().union(*[operand.sides for operand in operands])
        for i, result in enumerate(op.results):
            formula = op.kind, attribute_key(op.attributes), inputs, result.type, i
            terms[result] = term(formula, sides)
    return terms


def _compared(terms: dict[Value, _Term], value: Value, *directions: str) -> Key | None:
    """The key, if the value compares one key of the two sides in one of these directions."""
    op = value.made_by(hlo.COMPARE)
    if op is None or op["comparison_direction"] not in directions:
        return None
    if value not in terms or not terms[value].sides:  # It is computed outside the comparator.
        return None
    left, right = [terms[operand] for operand in op.operands]
    if left.formula != right.formula or {left.sides, right.sides} != {_FIRST, _SECOND}:
        return None
    is_swapped = left.sides == _SECOND
    is_descending = (op["comparison_direction"] == "GT") != is_swapped
    is_total_order = op.attributes.get("compare_type") == "TOTALORDER"
    return Key(op.operands[is_swapped], is_descending, is_total_order)


def _leading_key(terms: dict[Value, _Term], value: Value) -> tuple[Key, Value] | None:
    """The key that decides first, and the value that decides when it ties."""
    for decisive, tie, rest in _tie_breaks(value.op):
        key, tied = _compared(terms, decisive, "LT", "GT"), _compared(terms, tie, "EQ")
        if key and tied and terms[key.value] == terms[tied.value]:
            return (key, rest) if key.is_total_order == tied.is_total_order else None
    return None


def _tie_breaks(op: Op | None) -> list[tuple[Value, Value, Value]]:
    """The ways to read an op as `decisive or (tie and rest)`."""
    if op is not None and op.kind is hlo.SELECT:
        tie, rest, decisive = op.operands
        return [(decisive, tie, rest)]
    if op is None or op.kind is not hlo.OR:
        return []
    return [
        (decisive, tie, rest)
        for decisive, other in permutations(op.operands)
        if (both := other.made_by(hlo.AND))
        for tie, rest in permutations(both.operands)
    ]
