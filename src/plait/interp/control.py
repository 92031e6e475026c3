"""Control flow, calls, tuples and tokens, and collectives on a lone device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo, func
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.constraints import check
from plait.interp.frames import Frame
from plait.interp.numbers import Array, convert
from plait.ir import FunctionType, Op, OpDef, TensorType


def _while(frame: Frame, op: Op, *initial: Any) -> Sequence[Any]:
    condition, body = op.regions
    state: Sequence[Any] = initial
    while frame.run(condition, state)[0]:
        state = frame.run(body, state)
    return state


def _if(frame: Frame, op: Op, condition: Array) -> Sequence[Any]:
    return frame.run(op.regions[0 if condition else 1], ())


def _case(frame: Frame, op: Op, index: Array) -> Sequence[Any]:
    return frame.run(op.regions[int(index) if 0 <= index < len(op.regions) else -1], ())


def _composite(frame: Frame, op: Op, *operands: Any) -> Sequence[Any]:
    name = op["decomposition"].name
    called = FunctionType(tuple([operand.type for operand in op.operands]), op.types)
    defined = frame.body(name).type
    check(called == defined, "{}: @{} has type {}, not {}", op.kind, name, defined, called)
    return frame.call(name, operands)


def _scan(frame: Frame, op: Op, *operands: Array) -> Sequence[Any]:
    (body,), axis, count = op.regions, op["dimension"], chlo.scan_input_count(op.attributes)
    inputs, carries = [np.moveaxis(x, axis, 0) for x in operands[:count]], operands[count:]
    length = len(inputs[0]) if inputs else op["scan_dim_size"]
    direction = -1 if op.attributes.get("is_reverse") else 1
    outputs: list[list[Array]] = [[] for _ in op.results[len(carries) :]]
    for i in range(length)[::direction]:
        results = frame.run(body, [*(x[i] for x in inputs), *carries])
        for steps, result in zip(outputs, results, strict=False):
            steps.append(result)
        carries = tuple(results[len(outputs) :])
    stacked = [
        np.stack(steps[::direction], axis) if steps else _empty(result.tensor)
        for steps, result in zip(outputs, op.results, strict=False)
    ]
    return [*stacked, *carries]


def _empty(type: TensorType) -> Array:
    return np.empty([max(extent, 0) for extent in type.shape], type.element.dtype)


def _alone(frame: Frame, op: Op, *operands: Array) -> Sequence[Any]:
    """A collective among one device, which only has its own tensors to exchange."""
    groups = op.attributes.get("replica_groups") or op.attributes.get("source_target_pairs", ())
    is_alone = not any(map(any, groups)) and all(
        result.tensor.admits(result.tensor.with_shape(x.shape))
        for x, result in zip(operands, op.results, strict=True)
    )
    check(is_alone, "{} needs several devices, but the program runs on one", op.kind)
    if op.kind is hlo.COLLECTIVE_PERMUTE and not groups:
        return [np.zeros_like(x) for x in operands]
    return [convert(x, r.tensor.element) for x, r in zip(operands, op.results, strict=True)]


RULES: dict[OpDef, Callable[..., Any]] = {
    hlo.TUPLE: lambda op, *members: members,
    hlo.GET_TUPLE_ELEMENT: lambda op, whole: whole[op["index"]],
    hlo.CREATE_TOKEN: lambda op: None,
    hlo.AFTER_ALL: lambda op, *tokens: None,
    hlo.PARTITION_ID: lambda op: np.zeros((), np.uint32),
    hlo.REPLICA_ID: lambda op: np.zeros((), np.uint32),
}
NESTING_RULES: dict[OpDef, Callable[..., Sequence[Any]]] = {
    func.CALL: lambda frame, op, *operands: frame.call(op["callee"].name, operands),
    hlo.COMPOSITE: _composite,
    hlo.WHILE: _while,
    hlo.IF: _if,
    hlo.CASE: _case,
    hlo.MAP: lambda frame, op, *inputs: frame.vectorized(op.regions[0])(*inputs),
    chlo.SCAN: _scan,
    hlo.OPTIMIZATION_BARRIER: lambda frame, op, *operands: operands,
    hlo.ALL_GATHER: _alone,
    hlo.ALL_REDUCE: _alone,
    hlo.ALL_TO_ALL: _alone,
    hlo.REDUCE_SCATTER: _alone,
    hlo.COLLECTIVE_BROADCAST: _alone,
    hlo.COLLECTIVE_PERMUTE: _alone,
}
