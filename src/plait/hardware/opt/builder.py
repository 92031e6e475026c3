"""The optimiser's builder, which knows the facts about each value and keeps names alive."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.names import is_chosen
from plait.hardware.analysis.facts import Knowledge
from plait.ir import Op, OpDef, Value


class CircuitBuilder(BitsBuilder):
    """Builds one function's body."""

    def __init__(self) -> None:
        super().__init__()
        self.facts = Knowledge()
        # For each pair of values, the `<` that a minimum or a maximum of them first used.
        self.orderings: dict[tuple[OpDef, frozenset[Value]], Op] = {}
        self._literals: dict[tuple[int, int], Value] = {}
        self._bounds: dict[Op, list[int]] = {}

    def bounds(self, concat: Op) -> list[int]:
        """The bit at which each part starts, from the last part up, and then the whole width."""
        if concat not in self._bounds:
            self._bounds[concat] = [0, *accumulate(map(width, reversed(concat.operands)))]
        return self._bounds[concat]

    def literal(self, number: int, width: int) -> Value:
        if (number, width) not in self._literals:
            self._literals[number, width] = super().literal(number, width)
        return self._literals[number, width]

    def append(self, op: Op) -> Sequence[Value]:
        start = len(self.ops)
        results = super().append(op)
        self.hand_on_name(op, results[0], start)
        return results

    def hand_on_name(self, old: Op, replacement: Value, start: int) -> None:
        """Of the ops made since `start`, name `replacement` and those of `old`'s kind after it."""
        name = old.result.name
        heir = replacement if is_chosen(name) else None
        for op in self.ops[start:] if name else ():
            if not op.result.name and (op.kind is old.kind or op.result is heir):
                op.result.name = name
