"""Removes duplicate and dead work, within fragments and between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress

from plait.dialects import mpmd, sdy
from plait.dialects import stablehlo as hlo
from plait.distributed.mpmd.fragments import (
    BOUNDARIES,
    PipelineRebuilder,
    map_pipelines,
    names_of,
    source_of,
)
from plait.ir import Builder, Function, Module, Op, Rebuilder, Region, Trait, Value
from plait.opt.dead_code import without_dead_ops

_COMPUTATIONS = (mpmd.FRAGMENT, mpmd.NAMED_COMPUTATION)


def deduplicate(module: Module) -> Module:
    """Do each piece of work once, and move each value no further than it must go.

    Equal ops, fragments and transfers are shared. A fragment takes and gives each value once, and
    a value that it only passes through goes around it. A transfer starts where its value was made.
    """
    return map_pipelines(module, lambda function: _Deduplicator().region(function.body))


class _Deduplicator(Rebuilder[Builder]):
    def __init__(self) -> None:
        super().__init__(Builder(lambda op: None))  # With a folder, it shares equal ops.

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is mpmd.TRANSFER:
            source, type = source_of(operands[0]), op.result.type
            if source.type == type:
                return [source]
            return self.builder.create(op.kind, [source], op.attributes, types=[type])
        if op.kind in _COMPUTATIONS and op.attributes.keys().isdisjoint(BOUNDARIES):
            return self._computation(op, operands)
        return self.keep(op, operands)

    def _computation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        inside, body = self._body_on_distinct(op.regions[0], operands)
        # Results with different shardings are different values outside.
        outside = {(argument, value.type): value for value, argument in inside.items()}
        wanted = list(zip(body.results, op.types, strict=True))
        new = list(dict.fromkeys(key for key in wanted if key not in outside))
        body = Region(inside.values(), body.ops, [value for value, _ in new])
        names = dict(zip(wanted, names_of(op), strict=True))
        made = self.builder.create(
            op.kind, inside, op.attributes, [body], [t for _, t in new], [names[k] for k in new]
        )
        outside.update(zip(new, made, strict=True))
        return [outside[key] for key in wanted]

    def _body_on_distinct(
        self, body: Region, operands: Sequence[Value]
    ) -> tuple[dict[Value, Value], Region]:
        """One argument for each distinct operand, named after it, and the ops that use those."""
        inside: dict[Value, Value] = {}
        for value, argument in zip(operands, body.arguments, strict=True):
            named = argument if argument.name == value.name else Value(argument.type, value.name)
            self.mapping[argument] = inside.setdefault(value, named)
        return inside, self.region(Region((), body.ops, body.results))


def remove_dead_work(module: Module) -> Module:
    """Remove unused ops, transfers and fragments, and unused results and operands of fragments."""
    return map_pipelines(module, _without_dead_work)


def _without_dead_work(function: Function) -> Region:
    body = function.body
    live, trimmed = set(body.results), dict[Op, Op | None]()
    for op in reversed(body.ops):
        if live.isdisjoint(op.results) and not op.has_effects():
            trimmed[op] = None
            continue
        if op.kind in _COMPUTATIONS:
            trimmed[op] = _trimmed(op, [value in live for value in op.results])
        live.update((trimmed.get(op) or op).inputs())
    return _FragmentTrimmer(trimmed, live).region(body)


def _trimmed(op: Op, is_live: Sequence[bool]) -> Op:
    (body,) = op.regions
    body = without_dead_ops(Region(body.arguments, body.ops, compress(body.results, is_live)))
    used = set(Region((), body.ops, body.results).captures())
    is_used = [argument in used for argument in body.arguments]
    attributes = dict(op.attributes)
    for name, flags in zip(BOUNDARIES, (is_used, is_live), strict=True):
        if name in attributes:
            attributes[name] = sdy.PerValue(compress(attributes[name], flags))
    results = list(compress(op.results, is_live))
    return Op(
        op.kind,
        tuple(compress(op.operands, is_used)),
        [value.type for value in results],
        attributes,
        (Region(compress(body.arguments, is_used), body.ops, body.results),),
        op.location,
        [value.name for value in results],
    )


class _FragmentTrimmer(PipelineRebuilder):
    def __init__(self, trimmed: dict[Op, Op | None], live: set[Value]) -> None:
        super().__init__()
        self._trimmed, self._live = trimmed, live

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op not in self._trimmed:
            return self.keep(op, operands)
        smaller = self._trimmed[op]
        made = iter(self.keep(smaller, self.mapped(smaller.operands)) if smaller else ())
        return [next(made) if value in self._live else value for value in op.results]


def copy_constants(module: Module) -> Module:
    """Make each constant in the fragments that use it, where it can be folded, and never send it.

    It leaves unused operands and results behind.
    """
    return map_pipelines(module, lambda function: _ConstantCopier().region(function.body))


class _ConstantCopier(PipelineRebuilder):
    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not mpmd.FRAGMENT or not any(map(_constant_behind, operands)):
            return self.keep(op, operands)

        def with_constants(*arguments: Value) -> Iterable[Value]:
            given = [
                self.inline(constant, ())[0] if (constant := _constant_behind(value)) else argument
                for value, argument in zip(operands, arguments, strict=True)
            ]
            return self.inline(op.regions[0], given)

        body = self.builder.region(op.regions[0].type.arguments, with_constants)
        return self.builder.create(op.kind, operands, op.attributes, [body], op.types, names_of(op))


def _constant_behind(value: Value) -> Region | None:
    """The ops that make a fragment's result, if it is a constant, perhaps broadcast."""
    value = source_of(value)
    if (fragment := value.made_by(mpmd.FRAGMENT)) is None:
        return None
    result = fragment.regions[0].results[fragment.results.index(value)]
    broadcast = result.made_by(hlo.BROADCAST_IN_DIM)
    constant = (broadcast.operands[0] if broadcast else result).op
    if constant is None or Trait.CONSTANT not in constant.kind.traits:
        return None
    return Region((), filter(None, [constant, broadcast]), [result])
