"""Computes the small integer tensors from which a dynamic module makes its shapes.

The interpreter does that, unless an element is symbolic. Those are kept in arrays of objects, so
that a formula can follow an extent through the arithmetic that JAX writes for it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.interp import evaluate_op
from plait.ir import Op, OpDef, TensorType, Trait
from plait.ir.symbolic import Symbolic, SymbolicDense, plain

_LEAST_BITS = 32  # Of an integer type that can number the elements of a few small tensors.
_DIVISIONS = (hlo.DIVIDE, hlo.REMAINDER)


def _quotient(x: int, y: int) -> int:
    """`x / y`, rounded towards zero."""
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


_ARITHMETIC: dict[OpDef, Callable[..., Any]] = {
    hlo.ABS: abs,
    hlo.ADD: operator.add,
    hlo.CONVERT: lambda x: x,
    hlo.DIVIDE: _quotient,
    hlo.MAXIMUM: max,
    hlo.MINIMUM: min,
    hlo.MULTIPLY: operator.mul,
    hlo.NEGATE: operator.neg,
    hlo.REMAINDER: lambda x, y: x - _quotient(x, y) * y,
    hlo.SELECT: lambda condition, x, y: x if condition else y,
    hlo.SIGN: lambda x: (x > 0) - (x < 0),
    hlo.SUBTRACT: operator.sub,
}


def shape_value(op: Op, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The result of a constant, a view or an elementwise op that gives integers or booleans."""
    if op.kind is hlo.CONSTANT and type(op["value"]) is SymbolicDense:
        return _array([op["value"].number], op.result.tensor)
    if any(x.dtype == object for x in operands):
        if (elements := _symbolic_elements(op, operands)) is not None:
            return _array(elements, op.result.tensor)
        pairs = zip(operands, op.operands, strict=True)
        operands = [_array([*map(plain, x.flat)], value.tensor) for x, value in pairs]
    result: NDArray[Any] = evaluate_op(op, list(operands))[0]
    return result


def _symbolic_elements(op: Op, operands: Sequence[NDArray[Any]]) -> list[Any] | None:
    """The result's elements, where Python's arithmetic gives them."""
    shape, element = op.result.shape, op.result.tensor.element
    is_wide = element.is_integer and element.bits >= _LEAST_BITS
    if Trait.VIEW in op.kind.traits:
        return _rearranged(op, operands) if is_wide else None
    rows = [np.broadcast_to(x, shape).ravel().tolist() for x in operands]
    if op.kind is hlo.COMPARE:
        return list(map(getattr(operator, op["comparison_direction"].lower()), *rows))
    function = _ARITHMETIC.get(op.kind)
    if function is None or not is_wide or (op.kind in _DIVISIONS and not all(rows[1])):
        return None
    elements, limits = list(map(function, *rows)), np.iinfo(element.dtype)
    return elements if all(limits.min <= x <= limits.max for x in elements) else None


def _rearranged(op: Op, operands: Sequence[NDArray[Any]]) -> list[Any]:
    """A view's elements. The interpreter moves their positions in place of them."""
    elements = [item for x in operands for item in x.ravel().tolist()]
    starts, dtype = (
        accumulate([x.size for x in operands], initial=0),
        op.result.tensor.element.dtype,
    )
    places = [
        np.arange(start, start + x.size, dtype=dtype).reshape(x.shape)
        for x, start in zip(operands, starts, strict=False)
    ]
    return [elements[place] for place in evaluate_op(op, places)[0].flat]


def _array(elements: Sequence[Any], type: TensorType) -> NDArray[Any]:
    is_symbolic = any(isinstance(x, Symbolic) for x in elements)
    return np.fromiter(elements, object if is_symbolic else type.element.dtype).reshape(type.shape)
