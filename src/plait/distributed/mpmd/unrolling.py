"""Turns loops and calls into straight-line code in which each computation knows its microbatch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache

from plait.dialects import mpmd
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.distributed.mpmd.fragments import map_pipelines, names_of
from plait.errors import PlaitError
from plait.ir import Function, Module, Op, OpDef, Rebuilder, Region, Typed, Value
from plait.opt.dead_code import remove_dead_functions
from plait.opt.inline import MAX_INLINED_OPS

_COUNTED = (mpmd.CALL, mpmd.NAMED_COMPUTATION, mpmd.FRAGMENT)


def unroll_for_loops(module: Module) -> Module:
    """Replace each `mpmd.for` with a copy of its body for each iteration.

    The calls and computations in a copy get its number as their `call_counter`. As in Shardy, the
    numbers run on from one loop of a function to the next.
    """
    return _expanded(module, mpmd.FOR)


def inline_pipeline_calls(module: Module) -> Module:
    """Replace each `mpmd.call` with its callee, whose computations get its `call_counter`."""
    return remove_dead_functions(_expanded(module, mpmd.CALL))


def expand_microbatches(module: Module) -> Module:
    """Unroll each `mpmd.for` and inline each `mpmd.call`, however they nest."""
    return remove_dead_functions(_expanded(module, mpmd.FOR, mpmd.CALL))


def _expanded(module: Module, *kinds: OpDef) -> Module:
    def expand(function: Function) -> Region:
        _check_growth(function, module)
        return _MicrobatchExpander(module, kinds).region(function.body)

    return map_pipelines(module, expand)


def _check_growth(function: Function, module: Module) -> None:
    """Count what expanding would make, before making any of it."""

    @cache
    def size(region: Region) -> int:
        return 1 + sum(map(op_size, region.ops))

    def op_size(op: Op) -> int:
        if op.kind is mpmd.CALL:
            return size(module.functions[op["callee"].name].body)
        copies = int(op["iterations"].value) if op.kind is mpmd.FOR else 1
        return 1 + copies * sum(map(size, op.regions))

    if size(function.body) > MAX_INLINED_OPS:
        raise PlaitError(
            f"with its microbatches written out, @{function.name} would have "
            f"{size(function.body):,} ops; the limit is {MAX_INLINED_OPS:,}",
            function.location,
        )


class _MicrobatchExpander(Rebuilder[TensorBuilder]):
    def __init__(self, module: Module, kinds: Sequence[OpDef]) -> None:
        super().__init__(TensorBuilder())
        self._module, self._kinds = module, kinds
        self._iterations = itertools.count()
        self._counter: Typed | None = None  # Of the microbatch that is being copied.

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.kind in self._kinds:
            return self._unroll(op, operands) if op.kind is mpmd.FOR else self._call(op, operands)
        if op.kind in _COUNTED and self._counter is not None:
            attributes = {**op.attributes, mpmd.CALL_COUNTER: self._counter}
            op = Op(
                op.kind, op.operands, op.types, attributes, op.regions, op.location, names_of(op)
            )
        return self.keep(op, operands)

    def _unroll(self, loop: Op, carried: tuple[Value, ...]) -> tuple[Value, ...]:
        (body,) = loop.regions
        is_innermost = all(op.kind is not mpmd.FOR for op in body.ops)
        for iteration in range(loop["iterations"].value):
            index = self.builder.scalar(iteration, body.arguments[-1].tensor.element)
            counter = Typed(next(self._iterations), "ui32") if is_innermost else None
            carried = self._copy(body, (*carried, index), counter)
        return carried

    def _call(self, call: Op, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        callee = self._module.functions[call["callee"].name]
        if callee.is_declaration:
            raise PlaitError(f"mpmd.call: @{callee.name} has no body", call.location)
        return self._copy(callee.body, operands, call.attributes.get(mpmd.CALL_COUNTER))

    def _copy(
        self, body: Region, arguments: tuple[Value, ...], counter: Typed | None
    ) -> tuple[Value, ...]:
        """The outermost loop or call that has a counter says which microbatch this is."""
        outer = self._counter
        self._counter = outer or counter
        results = self.inline(body, arguments)
        self._counter = outer
        return results
