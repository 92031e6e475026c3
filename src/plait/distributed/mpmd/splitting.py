"""Splits backward fragments, so that the stage before need not wait for the weights' gradients."""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import mpmd
from plait.distributed.mpmd.fragments import (
    PipelineRebuilder,
    is_backward,
    map_pipelines,
    on_mesh,
    outlined,
    users_of,
    without_boundaries,
)
from plait.ir import Function, Module, Op, Region, Trait, Value
from plait.opt.dead_code import without_dead_ops
from plait.text.syntax import UNIT


def split_backward_fragments(module: Module) -> Module:
    """Split each backward fragment into what other stages wait for, and the rest.

    The halves are marked `split_keep_transferred` and `split_drop_transferred`. A fragment stays
    whole if either would be empty, as in the first stage.
    """
    return map_pipelines(module, lambda function: _BackwardSplitter(function).region(function.body))


class _BackwardSplitter(PipelineRebuilder):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self._users = users_of(function.body)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind is not mpmd.FRAGMENT or not is_backward(op) or _is_half(op):
            return self.keep(op, operands)
        (body,) = op.regions
        pairs = zip(body.results, op.results, strict=True)
        awaited = [inner for inner, outer in pairs if self._is_awaited(outer, op)]
        urgent = without_dead_ops(Region(body.arguments, body.ops, awaited)).ops
        if not awaited or len(urgent) == len(body.ops):
            return self.keep(op, operands)
        return self._halves(op, operands, urgent)

    def _is_awaited(self, value: Value, fragment: Op) -> bool:
        stage = fragment.attributes.get("stage_id")
        return any(
            user.kind is mpmd.TRANSFER or user.attributes.get("stage_id", stage) != stage
            for user in self._users[value]
        )

    def _halves(self, op: Op, operands: tuple[Value, ...], urgent: Sequence[Op]) -> list[Value]:
        (body,) = op.regions
        # Views cost nothing to make again, and a copy if they are passed on.
        stored = {inner for inner in urgent if Trait.VIEW not in inner.kind.traits}
        early = {value for inner in urgent for value in inner.results}
        late = [value for value in body.results if value not in early]
        rest = without_dead_ops(Region((), [o for o in body.ops if o not in stored], late))
        handed = [v for v in dict.fromkeys(body.results + rest.captures()) if v in early]
        outside = dict(zip(body.arguments, operands, strict=True))
        self._add_half(op, mpmd.INPUT_GRADIENTS, Region((), urgent, handed), outside)
        self._add_half(op, mpmd.WEIGHT_GRADIENTS, rest, outside)
        return [outside[value] for value in body.results]

    def _add_half(self, op: Op, mark: str, half: Region, outside: dict[Value, Value]) -> None:
        declared = dict(zip(op.regions[0].results, op.types, strict=True))
        types = [declared.get(v) or on_mesh(v.type, op["mesh_name"]) for v in half.results]
        inputs, body = outlined(half.ops, half.results)
        attributes = {**without_boundaries(op.attributes), mark: UNIT}
        made = self.builder.create(op.kind, [outside[v] for v in inputs], attributes, [body], types)
        outside.update(zip(half.results, made, strict=True))


def _is_half(op: Op) -> bool:
    return mpmd.INPUT_GRADIENTS in op.attributes or mpmd.WEIGHT_GRADIENTS in op.attributes
