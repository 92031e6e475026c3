"""Works out beforehand what is made of a priority encoder's answer, for each answer that it has.

A *table* is a `priority_sel` of constants, such as a count of leading zeros. Logic that depends on
nothing else is only another table, so `1 << (31 - count)` needs no count, subtractor or shifter.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.hardware.analysis.facts import TRANSFERS
from plait.hardware.opt.sweeps import Sweep
from plait.interp.bits import evaluate_bits
from plait.ir import Op, Region, Value

_MAX_ENTRIES = 130  # Enough for a count of the zeros in 128 bits.
_MAX_COLUMNS = 2_000  # In one body. Each entry takes a few microseconds, so a second at most.


class _Column(NamedTuple):
    """A value as a `priority_sel` of `entries`, whose selector is the concat of `selectors`."""

    table: Op  # The one that the value is made from.
    selectors: tuple[Value, ...]
    entries: list[int]


def fold_into_tables(body: Region) -> Region:
    """Where a table leads to a single value, make that a table if its entries have fewer set bits.

    Each set bit costs about a gate, so the new table is smaller, and the logic between is saved.
    """
    columns: dict[Value, _Column] = {}
    read_outside = list(body.results)
    for op in body.ops:
        if len(columns) < _MAX_COLUMNS and (column := _derived(op, columns)):
            columns[op.result] = column
        else:
            read_outside += op.operands
            if column := _as_table(op):
                columns[op.result] = column
    ends: dict[Op, set[Value]] = defaultdict(set)
    for value in columns.keys() & read_outside:
        ends[columns[value].table].add(value)
    folded = {
        end: columns[end]
        for table, (end, *others) in ends.items()
        if not others and _ones(columns[end]) < _ones(columns[table.result])
    }
    return _Folder(body, folded).run() if folded else body


def _ones(column: _Column) -> int:
    return sum(entry.bit_count() for entry in column.entries)


def _as_table(op: Op) -> _Column | None:
    if op.kind is not bits.PRIORITY_SEL or len(op.operands) > _MAX_ENTRIES:
        return None
    selector, *arms = op.operands
    entries = [number for number in map(constant, arms) if number is not None]
    return _Column(op, (selector,), entries) if len(entries) == len(arms) else None


def _derived(op: Op, columns: dict[Value, _Column]) -> _Column | None:
    """The op's entries, if its operands are constants and columns of one table."""
    if op.kind not in TRANSFERS or columns.keys().isdisjoint(op.operands):
        return None
    first = next(columns[v] for v in op.operands if v in columns)
    test = op.operands[0]
    is_two_way = op.kind is bits.SEL and width(test) == 1 and test not in columns
    override = constant(op.operands[2]) if is_two_way else None
    if override is not None and len(first.entries) < _MAX_ENTRIES:  # One more entry, in front.
        return _Column(first.table, (*first.selectors, test), [override, *first.entries])
    operands = []
    for value in op.operands:
        if (number := constant(value)) is not None:
            operands.append([number] * len(first.entries))
        elif value in columns and columns[value][:2] == first[:2]:
            operands.append(columns[value].entries)
        else:
            return None
    return first._replace(entries=[evaluate_bits(op, row) for row in zip(*operands, strict=True)])


class _Folder(Sweep):
    def __init__(self, body: Region, folded: dict[Value, _Column]) -> None:
        super().__init__(body)
        self.folded = folded

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if (column := self.folded.get(op.result)) is None:
            return None
        b = self.builder
        arms = [b.like(op.result, entry) for entry in column.entries]
        return b.apply(bits.PRIORITY_SEL, b.concat(*self.mapped(column.selectors)), *arms)
