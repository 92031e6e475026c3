"""The rewrite driver: applies a table of rules until none of them changes anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from plait.ir import Builder, Op, OpDef, Rebuilder, Region, Value
from plait.opt.dead_code import without_dead_ops

B = TypeVar("B", bound=Builder)

# A rule looks at an op and at the ops behind its operands. It builds and gives the values that
# replace the op's results (a bare value for one result), or gives None to pass.
Rule = Callable[[B, Op], Value | Sequence[Value] | None]
Rules = Mapping[OpDef, Sequence[Rule[B]]]

MAX_ROUNDS = 8


class Rewriter(Rebuilder[B], Generic[B]):
    """One sweep. Rules see each op as it is added, those that other rules make included."""

    def __init__(self, builder: B, rules: Rules[B]) -> None:
        super().__init__(builder)
        self.rules = rules
        self.rewrites = 0
        builder.folder = self._fold

    def _fold(self, op: Op) -> Sequence[Value] | None:
        for rule in self.rules.get(op.kind, ()):
            replacement = rule(self.builder, op)
            if replacement is not None:
                self.rewrites += 1
                return (replacement,) if isinstance(replacement, Value) else replacement
        return None


def rewrite(
    region: Region, new_builder: Callable[[], B], rules: Rules[B], rounds: int = MAX_ROUNDS
) -> Region:
    """Apply the rules, share equal ops and drop dead ones. With no rules, it does the last two."""
    for _ in range(rounds):
        rewriter = Rewriter(new_builder(), rules)
        region = without_dead_ops(rewriter.region(region))
        if not rewriter.rewrites:
            break
    return region


def count_uses(region: Region) -> Counter[Value]:
    """How many times each value is an operand or a result, in nested regions too."""
    uses = Counter(region.results)
    for op in region.walk():
        uses.update(op.operands)
        for nested in op.regions:
            uses.update(nested.results)
    return uses
