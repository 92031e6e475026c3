"""Regroups long chains of logic and of selects, so that their depth is logarithmic."""

from __future__ import annotations

from plait.dialects import bits
from plait.hardware.analysis.costs import Timing
from plait.hardware.opt.select_trees import SelectTrees
from plait.hardware.opt.sweeps import Sweep
from plait.ir import Op, Region, Value
from plait.opt.rewrite import count_uses

_LOGIC = (bits.AND, bits.OR, bits.XOR)


def flatten_chains(body: Region) -> Region:
    """Make one op of each chain of `and`, `or` or `xor`, and rebuild the trees of selects."""
    flattener = _Flattener(body)
    return flattener.run() if flattener.inner or flattener.trees.roots else body


class _Flattener(Sweep):
    def __init__(self, body: Region) -> None:
        super().__init__(body)
        self.uses = count_uses(body)
        self.trees = SelectTrees(body, self.uses, Timing(body))
        self.inner = {link for op in body.ops for link in self._links(op)}

    def _links(self, op: Op) -> list[Op]:
        """The ops of the same chain that only `op` uses."""
        if op.kind not in _LOGIC:
            return []
        return [v.op for v in op.operands if v.op and v.made_by(op.kind) and self.uses[v] == 1]

    def replace(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op in self.trees.roots:
            return self.trees.rebuilt(op, self.builder, self.mapping)
        if op in self.inner or not self._links(op):
            return None
        chain = [op]
        for link in chain:
            chain += self._links(link)
        links = set(chain)
        leaves = [v for link in reversed(chain) for v in link.operands if v.op not in links]
        return self.builder.apply(op.kind, *self.mapped(leaves))
