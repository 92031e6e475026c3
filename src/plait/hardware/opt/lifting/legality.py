"""Is a lift legal?

`sel` and `priority_sel` choose exactly one arm, so any op lifts through them. `one_hot_sel` ORs
the arms that it chooses, and there can be none or several:

| the selector can be | the select gives | so the op must |
| --- | --- | --- |
| multi-hot | `f(a) | f(b)` | distribute over OR |
| zero-hot | 0 | map zero to zero, or have its result gated |
"""

from __future__ import annotations

import enum
from collections.abc import Callable

from plait.dialects import bits
from plait.hardware.analysis.hotness import Hotness
from plait.hardware.opt.lifting.properties import distributes_over_or, maps_zero_to_zero
from plait.ir import Value
from plait.opt.select_lifting.candidates import Candidate


class Legality(enum.Enum):
    PLAIN = enum.auto()
    GATED = enum.auto()  # The lifted op counts only when one of its arms is chosen.
    ILLEGAL = enum.auto()


def legality(candidate: Candidate, hotness: Callable[[Value], Hotness]) -> Legality:
    if candidate.select.kind is not bits.ONE_HOT_SEL:
        return Legality.PLAIN
    selector, op, position = hotness(candidate.selector), candidate.model, candidate.position
    if selector.can_be_multi_hot and not distributes_over_or(op, position):
        return Legality.ILLEGAL
    can_choose_none = selector.can_be_zero_hot or not candidate.is_whole
    if can_choose_none and not maps_zero_to_zero(op, position):
        return Legality.GATED
    return Legality.PLAIN
