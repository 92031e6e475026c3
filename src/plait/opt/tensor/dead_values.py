"""Removes dead values, those that loops carry and branches return included."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from plait.dialects import stablehlo as hlo
from plait.ir import Builder, Module, Op, Rebuilder, Region, Value
from plait.opt.dead_code import pure_functions, remove_dead_functions, without_dead_ops


def remove_dead_values(module: Module) -> Module:
    """Remove unused ops, loop-carried values, branch results and private functions."""
    pure = pure_functions(module)
    return remove_dead_functions(module.map_bodies(lambda body: without_dead_values(body, pure)))


def without_dead_values(region: Region, pure: frozenset[str] = frozenset()) -> Region:
    if not any(map(_is_prunable, region.walk())):
        return without_dead_ops(region, pure)
    return _Pruner(_Needed(region, pure)).region(region)


def has_sharding(op: Op) -> bool:
    """Such an op keeps its results, which the annotation lists one by one."""
    return "sdy.sharding" in op.attributes


def _is_prunable(op: Op) -> bool:
    return op.kind in (hlo.WHILE, hlo.IF, hlo.CASE) and not has_sharding(op)


class _Needed:
    """The values and ops that a region's results and effects depend on."""

    def __init__(self, region: Region, pure: frozenset[str]) -> None:
        self.values: set[Value] = set()
        self.ops: set[Op] = set()
        self._needs: dict[Value, Sequence[Value]] = {}  # Edges that pass through control flow.
        self._pending = list(region.results)
        for op in region.walk():
            if op.has_effects(pure):
                self._mark(op)
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                if value.op is not None and value.op not in self.ops:
                    self._mark(value.op)
                self._pending += self._needs.get(value, ())

    def _mark(self, op: Op) -> None:
        self.ops.add(op)
        if not _is_prunable(op):
            self._pending += [*op.operands, *(v for r in op.regions for v in r.results)]
        elif op.kind is hlo.WHILE:
            condition, body = op.regions
            self._pending += condition.results
            for i, result in enumerate(op.results):
                self._needs[result] = op.operands[i], body.results[i]
                self._needs[condition.arguments[i]] = self._needs[body.arguments[i]] = (result,)
        else:
            self._pending += op.operands
            for i, result in enumerate(op.results):
                self._needs[result] = [branch.results[i] for branch in op.regions]


class _Pruner(Rebuilder[Builder]):
    def __init__(self, live: _Needed) -> None:
        super().__init__(Builder())
        self.live = live

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op not in self.live.ops:
            return op.results
        if not _is_prunable(op) or self.live.values.issuperset(op.results):
            return self.keep(op, operands)
        kept = [i for i, result in enumerate(op.results) if result in self.live.values]
        narrow = narrowed(op, kept)
        results = dict(zip(kept, self.keep(narrow, self.mapped(narrow.operands)), strict=True))
        return [results.get(i, result) for i, result in enumerate(op.results)]


def narrowed(op: Op, kept: Sequence[int]) -> Op:
    """A while, if or case with only some results. Its regions may still name what was cut."""

    def pick(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([values[i] for i in kept])

    regions: Iterable[Region]
    if op.kind is hlo.WHILE:
        condition, body = op.regions
        operands = pick(op.operands)
        regions = (
            Region(pick(condition.arguments), condition.ops, condition.results),
            Region(pick(body.arguments), body.ops, pick(body.results)),
        )
    else:
        operands = op.operands
        regions = [Region((), branch.ops, pick(branch.results)) for branch in op.regions]
    types, names = [v.type for v in pick(op.results)], [v.name for v in pick(op.results)]
    return Op(op.kind, operands, types, op.attributes, tuple(regions), op.location, names)
