"""The array's operators, which are the namespace's functions under Python's names."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from plait.frontend.lazy.observation import awaited, claimed
from plait.numpy.arrays import Array, Operator
from plait.numpy.conversion import without_labels
from plait.numpy.data_types import PYTHON_SCALARS
from plait.numpy.python_operators import operate
from plait.numpy.ufuncs import recorder, store

_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide",
    "floordiv": "floor_divide", "mod": "remainder", "divmod": "divmod", "pow": "pow",
    "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip
_UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert"}
_PLANNED = (
    "add", "subtract", "multiply", "divide", "bitwise_and", "bitwise_or", "bitwise_xor",
    "bitwise_left_shift", "bitwise_right_shift",
)  # fmt: skip

_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range)
_USUAL_OPERANDS = frozenset([Array, float, int])


def attach_operators(xp: ModuleType) -> None:
    """Give `Array` its operators. Its own module cannot, since the functions need the class."""
    for short, name in _BINARY.items():
        prefixes = ("", "r") if short == "divmod" else ("", "r", "i")
        for prefix, form in zip(prefixes, _binary(name, getattr(xp, name)), strict=False):
            setattr(Array, f"__{prefix}{short}__", form)
    for short, name in _COMPARISONS.items():
        setattr(Array, f"__{short}__", _binary(name, getattr(xp, name))[0])
    for short, name in _UNARY.items():
        setattr(Array, f"__{short}__", _unary(name, getattr(xp, name)))


def _binary(name: str, function: Any) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place forms of a binary operator.

    Where the function always records the step that its plan gives, it need not be called.
    """

    def plain(self: Array, other: Any, /) -> Any:
        if (node := self.own_node) and node.spec.weak and _is_python_number(other):
            return operate(name, function, self, other)
        if type(other) in _USUAL_OPERANDS or _is_operand(other):
            return function(self, other)
        return NotImplemented

    def reflected(self: Array, other: Any, /) -> Any:
        if (node := self.own_node) and node.spec.weak and _is_python_number(other):
            return operate(name, function, other, self)
        if type(other) in _USUAL_OPERANDS or _is_operand(other):
            return function(other, self)
        return NotImplemented

    def in_place(self: Array, other: Any, /) -> Array:
        if type(other) not in _USUAL_OPERANDS:
            other = without_labels(other)
        if (node := self.own_node) and node.spec.weak:
            return plain(self, other)  # type: ignore[no-any-return]
        if awaited and (symbol := claimed(self.spec, sys._getframe(1))) is not None:
            other = symbol
        result: Array = function(self, other)
        return result if self.is_scalar else store(result, self)

    if name in _PLANNED:
        plan = function.plan
        return recorder(plan, plain), recorder(plan, reflected, is_reflected=True), in_place
    return plain, reflected, in_place


def _unary(name: str, function: Any) -> Callable[[Array], Array]:
    def apply(self: Array) -> Any:
        if (node := self.own_node) and node.spec.weak:
            return operate(name, function, self)
        return function(self)

    return apply


def _is_python_number(x: Any) -> bool:
    return x.spec.weak if type(x) is Array else type(x) in PYTHON_SCALARS


def _is_operand(other: Any) -> bool:
    """A `numpy.matrix` is left to its own operators, since its `*` is a matrix product."""
    is_array = isinstance(other, _OPERANDS) or hasattr(other, "__array__")
    return is_array and not isinstance(other, np.matrix)
