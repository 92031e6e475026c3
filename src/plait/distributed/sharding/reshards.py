"""Writes out, as ops, the changes of layout that the shardings of a propagated module imply."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from plait.dialects import func, sdy
from plait.dialects import stablehlo as hlo
from plait.dialects.sdy import Axes, FactorKind, Mesh, Sharding, ShardingRule, merged, size_of
from plait.dialects.sdy.meshes import common_prefix, difference, prefix_avoiding
from plait.dialects.sdy.shardings import shape_of
from plait.distributed.sharding.agreement import agreed_axes, spread_over_factors
from plait.distributed.sharding.calls import argument_shardings, returned_shardings
from plait.distributed.sharding.editing import Edit, Use, Wrapper, ops_of
from plait.distributed.sharding.flows import FLOWS
from plait.distributed.sharding.projection import Projection, project
from plait.distributed.sharding.rules import rule_for
from plait.distributed.sharding.table import ShardingTable, write_results
from plait.distributed.sharding.unreduced import (
    all_reduce,
    finishing,
    left_by,
    reshard,
    unfinishing,
)
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, Value

_PRODUCTS = (hlo.DOT, hlo.DOT_GENERAL)
_ALWAYS_VISITED = (hlo.CONCATENATE, *_PRODUCTS)
_REDUCING = (sdy.ALL_REDUCE, sdy.REDUCE_SCATTER)
# A collective and the one that it undoes, if these attributes of theirs are equal.
_INVERSES = {
    (sdy.ALL_SLICE, sdy.ALL_GATHER): ("slicing_axes", "gathering_axes"),
    (sdy.ALL_REDUCE, sdy.REPLICATED_TO_UNREDUCED): ("reduction_axes", "axes"),
}


def _same_placement(first: Sharding | None, second: Sharding | None) -> bool:
    """Whether each device holds the same data under both. No sharding is as replicated."""

    def layout(sharding: Sharding | None) -> object:
        if sharding is None or not (sharding.is_split or sharding.unreduced):
            return None
        return sharding.mesh, sharding.axes_by_dim, sharding.unreduced

    return first == second or layout(first) == layout(second)


def insert_func_call_reshards(module: Module) -> Module:
    """Give each call the shardings of its callee's results, and reshard to those that it had."""
    edit = Edit()
    for call in ops_of(module, func.CALL):
        written = sdy.result_shardings(call)
        given = returned_shardings(module.functions[call["callee"].name])
        given = given or tuple(map(_replicated_like, written, call.results))
        if not call.results or given == written:
            continue
        write_results(edit, call, given)
        for position, (result, sharding) in enumerate(zip(call.results, given, strict=True)):
            wanted = written[position] if written else _replicated_like(sharding, result)
            # Partial results stay so, until a user needs them summed.
            if not _same_placement(replace(sharding, unreduced=()), replace(wanted, unreduced=())):
                edit.wrap(result, reshard(wanted))
    return edit.apply(module)


def _replicated_like(sharding: Sharding, value: Value) -> Sharding:
    return Sharding.unsplit(sharding.mesh, value.type)


def insert_explicit_reshards(module: Module, *, enable_full_version: bool = False) -> Module:
    """Insert `sdy.reshard` and `sdy.all_reduce` where shardings around an op do not fit together.

    The full version does so at every op, which can then run on each device's piece alone. Otherwise
    it is done at calls, concatenations, some products and values with unreduced axes, and the
    partitioner is left to choose the rest.
    """
    inserter = _Inserter(module, enable_full_version)
    for op in inserter.table.ops:
        try:
            inserter.visit(op)
        except PlaitError as error:
            raise error.at(op.location) from None
    for function in module.functions.values():
        if not function.is_declaration:
            inserter.visit_results(function)
    return inserter.edit.apply(module)


def remove_needless_collectives(module: Module) -> Module:
    """Remove the collectives that move nothing, or that undo the one before."""
    collectives = ops_of(module, *sdy.COLLECTIVES)
    if not collectives:
        return module
    table, edit = ShardingTable(module), Edit()
    for op in collectives:
        (operand,) = op.operands
        if op.kind is sdy.ALL_REDUCE:
            is_idle = not op["reduction_axes"]
        else:
            is_idle = _same_placement(table[operand], op["out_sharding"])
        if is_idle:
            edit.remove(op, op.operands)
        elif operand.op is not None and _undoes(op, operand.op):
            edit.remove(op, operand.op.operands)
        elif op.kind is sdy.ALL_REDUCE and (earlier := operand.made_by(sdy.SHARDED_TO_UNREDUCED)):
            _gather_instead(op, earlier, edit)
    return edit.apply(module)


def _gather_instead(op: Op, earlier: Op, edit: Edit) -> None:
    """To sum pieces that were each padded with zeros is to gather them."""
    target = op["out_sharding"]
    padded = merged(target.mesh.in_order(axis for axes in earlier["axes"] for axis in axes))
    if padded == op["reduction_axes"]:
        edit.change(op, {"gathering_axes": earlier["axes"], "out_sharding": target}, sdy.ALL_GATHER)
        edit.redirect(Use(op, 0), earlier.operands[0])


def _undoes(op: Op, earlier: Op) -> bool:
    names = _INVERSES.get((op.kind, earlier.kind))
    return names is not None and op[names[0]] == earlier[names[1]]


class _Inserter:
    def __init__(self, module: Module, everywhere: bool) -> None:
        self.table, self.edit = ShardingTable(module), Edit()
        self.everywhere = everywhere
        self.has_unreduced = any(sharding.unreduced for sharding in self.table.shardings.values())

    def visit(self, op: Op) -> None:
        if op.kind in FLOWS:
            self._visit_flows(op)
        elif op.kind is func.CALL:
            wanted = argument_shardings(self.table.module.functions[op["callee"].name])
            for position in range(len(op.operands)):
                self._convert(Use(op, position), wanted[position] if wanted else None)
        elif op.kind is sdy.RESHARD and (
            wrappers := unfinishing(self.table[op.operands[0]], op["sharding"])
        ):
            self.edit.remove(op, op.operands)
            for wrapper in wrappers:
                self.edit.wrap(op.result, wrapper)
        elif op.results and (self.everywhere or self.has_unreduced or op.kind in _ALWAYS_VISITED):
            self._visit_plain(op)

    def visit_results(self, function: Function) -> None:
        for position in range(len(function.body.results)):
            wanted = sdy.function_result_sharding(function, position)
            self._convert(Use(function.body, position), wanted, self.everywhere)

    def _visit_flows(self, op: Op) -> None:
        for flow in FLOWS[op.kind](op):
            wanted = self.table[flow.owner]
            if wanted and flow.boundary:
                wanted = flow.boundary.to_sources(wanted)
            for use in flow.sources:
                self._convert(use, wanted, self.everywhere)

    def _convert(self, use: Use, target: Sharding | None, with_reshard: bool = True) -> None:
        """Make one use as reduced as `target` is, and with a reshard, as split too."""
        source = self.table[use.value]
        wrappers = finishing(source, target)
        wrappers += unfinishing(left_by(wrappers, source), target)
        source = left_by(wrappers, source)
        if with_reshard and not _same_placement(source, target):
            known = target or source
            assert known is not None
            wrappers.append(reshard(target or _replicated_like(known, use.value)))
        for wrapper in wrappers:
            self.edit.wrap_use(use, wrapper)

    def _visit_plain(self, op: Op) -> None:
        shardings = [self._behind_barriers(value) for value in op.operands + op.results]
        to_finish = () if op.kind in _REDUCING else op.operands
        for position, operand in enumerate(to_finish):
            for wrapper in finishing(self.table[operand], self.table[op.results[0]]):
                self.edit.wrap_use(Use(op, position), wrapper)
                shardings[position] = left_by([wrapper], None)
        mesh = _working_mesh(shardings)
        rule = rule_for(op) if mesh else None
        if mesh is None or rule is None or rule.is_custom:
            return
        site = _OpResharder(op, rule, mesh, shardings, self.edit)
        if self.everywhere or (op.kind is hlo.CONCATENATE and len(set(shardings)) > 1):
            site.make_compatible()
        else:
            site.fix_lightly()

    def _behind_barriers(self, value: Value) -> Sharding | None:
        while barrier := value.made_by(sdy.PROPAGATION_BARRIER):
            value = barrier.operands[0]
        return self.table[value]


def _working_mesh(shardings: Sequence[Sharding | None]) -> Mesh | None:
    """The mesh that most split tensors have, provided that all differ only in device order."""
    meshes = [s.mesh for s in shardings if s and not s.mesh.is_empty]
    if not meshes or any(mesh.is_maximal or mesh.shape != meshes[0].shape for mesh in meshes):
        return None
    counts = Counter[Mesh]()
    best = next((mesh for mesh in meshes if not mesh.device_ids), meshes[0])
    for mesh in (s.mesh for s in shardings if s and s.is_split):
        counts[mesh] += 1
        best = mesh if counts[mesh] > counts[best] else best
    return best


class _OpResharder:
    """One op with a rule, and the reshards around it."""

    def __init__(
        self, op: Op, rule: ShardingRule, mesh: Mesh, shardings: list[Sharding | None], edit: Edit
    ) -> None:
        self.op, self.rule, self.mesh, self.edit = op, rule, mesh, edit
        self.shardings = shardings
        self.values = op.operands + op.results
        self.tensors = project(rule, shardings)
        self.summed = [i for i, f in enumerate(rule.factors) if f.kind is FactorKind.REDUCTION]

    def make_compatible(self) -> None:
        """Reshard so that each factor has the same axes in all tensors."""
        overflows = any(split.overflow for t in self.tensors for split in t.factors.values())
        if overflows and self.op.kind is hlo.RESHAPE:
            chosen = self._redistributed()
        else:
            sizes = [math.prod(shape_of(value.type)) for value in self.values]
            chosen = agreed_axes(self.rule, self.tensors, sizes)
        for tensor in self.tensors:
            for factor in tensor.factors:
                chosen[factor] = prefix_avoiding(chosen[factor], tensor.reserved)
        self._reshard([self._laid_out(tensor, chosen) for tensor in self.tensors], chosen)

    def fix_lightly(self) -> None:
        """Change only what a partitioner would otherwise get wrong or do badly."""
        held = [self._axes_of(factor) for factor in range(len(self.rule.factors))]
        result = self.shardings[len(self.op.operands)]
        is_partial = result is not None and bool(result.unreduced)
        if is_partial and not self._can_sum_in_place(held):
            self.make_compatible()
            return
        targets = list(self.shardings)
        if result and self.op.kind in _PRODUCTS and self._wants_reduce_scatter(held):
            targets[-1] = self._laid_out(self.tensors[-1], [axes[0] for axes in held])
        self._reshard(targets, [axes[0] if is_partial else () for axes in held])

    def _axes_of(self, factor: int) -> list[Axes]:
        return [tensor.factors[factor].axes for tensor in self.tensors if factor in tensor.factors]

    def _can_sum_in_place(self, held: list[list[Axes]]) -> bool:
        """Whether the operands agree on the summed axes, and the result is not split by those."""
        splitting = self.tensors[-1].axes_off(None)
        return all(
            {difference(held[factor][0], splitting)} == set(held[factor]) for factor in self.summed
        )

    def _wants_reduce_scatter(self, held: list[list[Axes]]) -> bool:
        """Whether a product's result has its summed axes where one large operand has others.

        It is then cheaper to compute in the operands' layout, and to reshard the small result.
        """
        *operands, result = self.tensors
        differing = [factor for factor, axes in enumerate(held) if len(set(axes)) > 1]
        if len(differing) != 1 or differing[0] not in result.factors:
            return False
        (factor,) = differing
        *given, wanted = held[factor]
        free = [a for f, axes in enumerate(held) if f in result.factors for a in axes[0]]
        sizes = [
            v.tensor.size
            for v, t in zip(self.values, operands, strict=False)
            if factor in t.factors
        ]
        return (
            len(set(given)) == 1
            and bool(given[0] and wanted)
            and wanted == tuple(axis for f in self.summed for axis in held[f][0])
            and not any(a.overlaps(b) for i, a in enumerate(free) for b in free[:i])
            and self.op.result.tensor.size <= max(sizes)
        )

    def _redistributed(self) -> list[Axes]:
        """For a reshape with axes that fit no factor: deal out those of its more split side."""
        best = max(self.tensors, key=lambda tensor: size_of(tensor.axes_off(None)))
        axes = tuple(a for _, s in sorted(best.factors.items()) for a in s.axes + s.overflow)
        for tensor in self.tensors:
            spread_over_factors(tensor, axes)
        self.tensors = project(self.rule, [tensor.sharding(self.mesh) for tensor in self.tensors])
        held = [self._axes_of(factor) for factor in range(len(self.rule.factors))]
        return [common_prefix(axes[0], axes[-1]) for axes in held]

    def _laid_out(self, tensor: Projection, chosen: Sequence[Axes]) -> Sharding:
        for factor, split in tensor.factors.items():
            split.axes, split.overflow = chosen[factor], ()
        return tensor.sharding(self.mesh, closed=tensor.original is None)

    def _reshard(self, targets: Sequence[Sharding | None], chosen: Sequence[Axes]) -> None:
        """Run the op with these shardings, and finish the sums over the chosen axes."""
        count = len(self.op.operands)
        moved = [not _same_placement(a, b) for a, b in zip(self.shardings, targets, strict=True)]
        for position, target in enumerate(targets[:count]):
            if target and moved[position]:
                self.edit.wrap_use(Use(self.op, position), reshard(target))
        results = [t if m else s for s, t, m in zip(self.shardings, targets, moved, strict=True)]
        if any(moved[count:]):
            write_results(self.edit, self.op, results[count:])
        for position, value in enumerate(self.op.results, count):
            replicated = Sharding.unsplit(self.mesh, value.type)
            for wrapper in self._sum(results[position] or replicated, chosen):
                self.edit.wrap(value, wrapper)
            if moved[position]:
                self.edit.wrap(value, reshard(self.shardings[position] or replicated))

    def _sum(self, result: Sharding, chosen: Sequence[Axes]) -> list[Wrapper]:
        partial = [axis for factor in self.summed for axis in chosen[factor]]
        axes = merged(self.mesh.in_order(difference(partial, result.unreduced)))
        return [all_reduce(axes, result)] if axes else []
