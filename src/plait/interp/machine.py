"""Runs functions and regions, one op after another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plait.dialects import lengths
from plait.dialects import stablehlo as hlo
from plait.errors import OutOfMemoryError, PlaitError
from plait.interp import (
    control,
    custom_calls,
    dynamic_shapes,
    elementwise,
    indexing,
    linear_algebra,
    random_bits,
    reductions,
    sorting,
    views,
)
from plait.interp.frames import Frame
from plait.interp.numbers import check_size
from plait.ir import DYNAMIC, Function, Module, Op, OpDef, TensorType, Trait

# Each is called with the op and its operands, and gives the result, or a sequence of several.
RULES: dict[OpDef, Callable[..., Any]] = {
    **elementwise.RULES,
    **views.RULES,
    **indexing.RULES,
    **linear_algebra.RULES,
    **dynamic_shapes.RULES,
    **random_bits.RULES,
    **reductions.RULES,
    **sorting.RULES,
    **control.RULES,
}
# These run regions or functions, so they are handed the frame first. They give a sequence.
NESTING_RULES: dict[OpDef, Callable[..., Sequence[Any]]] = {
    **indexing.NESTING_RULES,
    **reductions.NESTING_RULES,
    **sorting.NESTING_RULES,
    **control.NESTING_RULES,
    hlo.CUSTOM_CALL: custom_calls.custom_call,
    lengths.LENGTH: dynamic_shapes.bind_length,
}


def interpret(module: Module, function: Function, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Run a function. The results are new C-contiguous arrays."""
    with np.errstate(all="ignore"):
        results = RunningFrame(module).run(function.body, arguments)
    return detached(results, arguments)


def evaluate_op(op: Op, operands: Sequence[Any], module: Module | None = None) -> tuple[Any, ...]:
    """Run one op, as `interpret` runs a function.

    If its regions use outer values other than constants, give a value for each of `op.inputs()`.
    """
    frame = RunningFrame(module)
    if op.regions:
        inputs = op.inputs()
        frame.values.update(zip(inputs, operands, strict=False))
        for value in inputs[len(operands) :]:
            assert value.op is not None and Trait.CONSTANT in value.op.kind.traits, value
            frame.values[value] = value.op["value"].array
    with np.errstate(all="ignore"):
        results = frame.evaluate(op, operands[: len(op.operands)])
    return detached(results, operands)


def can_evaluate(kind: OpDef) -> bool:
    return kind in RULES or kind in NESTING_RULES


class RunningFrame(Frame):
    def evaluate(self, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
        try:
            if self.sizes and op.kind is not lengths.LENGTH:
                op = dynamic_shapes.at_sizes(op, self.sizes)
            op = _ready(op, operands)
            if rule := RULES.get(op.kind):
                result = rule(op, *operands)
                return (result,) if len(op.results) == 1 else result
            if nesting_rule := NESTING_RULES.get(op.kind):
                return nesting_rule(self, op, *operands)
            reason = hlo.UNRUNNABLE.get(op.kind, "it is not an op on one device's tensors")
            raise PlaitError(f"{op.kind} cannot be run: {reason}")
        except PlaitError as error:
            raise error.at(op.location) from error.__cause__
        except RecursionError:
            raise PlaitError("calls are nested too deeply", op.location) from None
        except MemoryError:
            message = f"{op.kind}: there is not enough memory for {', '.join(map(str, op.types))}"
            raise OutOfMemoryError(message, op.location) from None


def _ready(op: Op, operands: Sequence[Any]) -> Op:
    """The op to run, once the checks that need the real shapes have been made."""
    for value in op.operands + op.results:
        if isinstance(value.type, TensorType) and DYNAMIC in value.type.shape:
            op = dynamic_shapes.specialised(op, operands)
            break
    for value in op.results:
        if isinstance(value.type, TensorType) and value.type.shape:
            check_size(value.type.shape)
    return op


def detached(results: Iterable[Any], arguments: Iterable[Any]) -> tuple[Any, ...]:
    """The results, each copied unless it is the only owner of its memory."""
    taken: set[int] = set()

    def claim(value: Any) -> None:
        taken.add(id(value))
        for member in value if isinstance(value, tuple) else ():
            claim(member)

    def detach(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, tuple):
            return tuple([detach(member) for member in value])
        flags = value.flags
        if flags.owndata and flags.carray and id(value) not in taken:
            claim(value)
            return np.asarray(value)
        return np.array(value, order="C")

    claim(tuple(arguments))
    try:
        return tuple([detach(result) for result in results])
    except MemoryError as error:
        raise OutOfMemoryError(f"there is not enough memory for the results: {error}") from None
