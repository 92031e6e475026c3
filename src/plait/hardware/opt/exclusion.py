"""Finds ops whose results are never needed at the same time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from plait.dialects import bits
from plait.ir import OpDef, Region, Value

_MAX_GUARDS = 12  # The nearest are kept, so that a long chain of selects takes linear time.


class Choice(NamedTuple):
    """What some selects decide. They all pick the same one of their arms."""

    kind: OpDef
    selector: Value
    arms: int


# A value matters only while each of these choices picks one of the arms in its mask.
Guards = Mapping[Choice, int]


def find_guards(body: Region) -> dict[Value, Guards]:
    guards: dict[Value, Guards] = {result: {} for result in body.results}
    for op in reversed(body.ops):
        inherited = {} if op.has_effects() else guards.get(op.result, {})
        is_select = op.kind in (bits.SEL, bits.PRIORITY_SEL)
        for position, operand in enumerate(op.operands):
            here = inherited
            if is_select and position:
                choice = Choice(op.kind, op.operands[0], len(op.operands) - 1)
                outer = ((c, arms) for c, arms in inherited.items() if c != choice)
                here = {choice: 1 << position - 1, **dict(itertools.islice(outer, _MAX_GUARDS))}
            guards[operand] = _either(guards[operand], here) if operand in guards else here
    return guards


def _either(first: Guards, second: Guards) -> Guards:
    return {choice: arms | second[choice] for choice, arms in first.items() if choice in second}
