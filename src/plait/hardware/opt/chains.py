"""Regroups long chains of logic and of selects, so that their depth is logarithmic."""

from __future__ import annotations

from plait.dialects import bits
from plait.hardware.analysis.costs import Timing
from plait.hardware.opt.selects import prioritised
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value
from plait.opt.rewrite import count_uses

_LOGIC = (bits.AND, bits.OR, bits.XOR)
_SHORTEST_CHAIN = 4


def flatten_chains(body: Region) -> Region:
    """Make one op of each chain of `and`, `or` or `xor`, and of each `else if` chain."""
    return _Flattener(body).run()


class _Flattener(Sweep):
    def __init__(self, body: Region) -> None:
        super().__init__(body)
        self.uses = count_uses(body)
        self.ready = Timing(body).ready
        self.inner = {link for op in body.ops for link in self._links(op)}

    def _links(self, op: Op) -> list[Op]:
        """The ops of the same chain that only `op` uses."""
        if op.kind in _LOGIC:
            return [v.op for v in op.operands if v.op and v.made_by(op.kind) and self.uses[v] == 1]
        if not _is_two_way(op):
            return []
        arms = sorted(op.operands[1:], key=lambda arm: -self.ready[arm])
        return [v.op for v in arms if v.op and _is_two_way(v.op) and self.uses[v] == 1][:1]

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op in self.inner:
            return None
        chain = [op]
        for link in chain:
            chain += self._links(link)
        if op.kind in _LOGIC and len(chain) > 1:
            links = set(chain)
            leaves = [v for link in reversed(chain) for v in link.operands if v.op not in links]
            return self.builder.apply(op.kind, *self.mapped(leaves))
        return self._priority_select(chain) if len(chain) >= _SHORTEST_CHAIN else None

    def _priority_select(self, chain: list[Op]) -> Value:
        b, tests, arms = self.builder, [], []
        for link, following in zip(chain, [*chain[1:], None], strict=True):
            condition, if_false, if_true = self.mapped(link.operands)
            goes_on_if_true = following is not None and link.operands[2] is following.result
            tests.append(b.invert(condition) if goes_on_if_true else condition)
            arms.append(if_false if goes_on_if_true else if_true)
        return prioritised(b, b.concat(*reversed(tests)), [*arms, if_false])


def _is_two_way(op: Op) -> bool:
    return op.kind is bits.SEL and len(op.operands) == 3 and bits.width(op.operands[0]) == 1
