"""Keeps arithmetic on traced Python integers from differing silently from Python's.

A traced Python integer is a weak `int64`. Python's own have no limit, give a float for a negative
power, and raise where a machine's give garbage. Each rule here takes an operation's result and its
operands, and gives the result with the checks that find those cases.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from plait.checks.ops import Check
from plait.errors import PlaitError, PlaitValueError
from plait.frontend.lazy.nodes import Spec, Step
from plait.frontend.lazy.recording import record
from plait.numpy.arguments import PlaitOverflowError
from plait.numpy.arrays import Array
from plait.numpy.binding import traced_step
from plait.numpy.checks import checked
from plait.numpy.data_types import FLOAT64, INT64, DType, iinfo, is_integer
from plait.numpy.operands import node_of
from plait.numpy.primitives import converted

_LEAST, _MOST = -(2**63), 2**63 - 1


class TracedNumberError(PlaitError):
    """A traced number cannot do what Python's would. `jit` then tries real ones."""


class TracedOverflowError(TracedNumberError, PlaitOverflowError):
    pass


class TracedValueError(TracedNumberError, PlaitValueError):
    pass


class _ZeroDivisionError(TracedNumberError, ZeroDivisionError):
    pass


NO_OVERFLOW = Check(
    0,
    0,
    TracedOverflowError,
    "this Python integer is traced, and has outgrown 64 bits. Make it a float, or use "
    ".astype(int) if it is meant to wrap round",
)
_NO_WRAPPING = replace(NO_OVERFLOW, is_for_overflow=True)
NO_ZERO = Check(0, 0, _ZeroDivisionError, "division by zero")
_SHIFT_COUNT = Check(0, _MOST, TracedValueError, "negative shift count")


def is_python_integer(x: object) -> bool:
    return type(x) is Array and x.spec.weak and x.dtype == INT64


def fit_check(dtype: DType) -> Check | None:
    """What a Python integer must pass to take this dtype, as in NumPy."""
    if not is_integer(dtype) or dtype == INT64:
        return None
    limits, message = iinfo(dtype), f"Python integer {{}} out of bounds for {dtype}"
    return Check(limits.min, limits.max, PlaitOverflowError, message)


def fitting(x: Array, dtype: DType) -> Array:
    """`x`, about to take a dtype. If it is a Python integer that does not fit, it raises."""
    check = fit_check(dtype) if is_python_integer(x) else None
    return x if check is None else checked(x, check)


def narrowed(x: Array, dtype: DType) -> Array:
    return converted(fitting(x, dtype), dtype)


def successor(counter: Array) -> Array:
    """`counter + 1`, for a counter that is below some bound, and so cannot overflow."""
    return Array(record(_counting_step(counter.spec), (counter.node,)))


@cache
def _counting_step(spec: Spec) -> Step:
    return traced_step(lambda x: converted(x, x.dtype) + 1, [spec], {}, spec.weak)


def weakened(x: Array) -> Array:
    """A scalar as a Python number."""
    return by_rule(_unchanged, x)


def _unchanged(result: Array) -> Array:
    return result


def by_rule(rule: Callable[..., Array], *operands: Any) -> Array:
    """The Python number that a rule gives for these operands."""
    nodes = tuple(map(node_of, operands))
    return Array(record(_step_of(rule, *[node.spec for node in nodes]), nodes))


@lru_cache(maxsize=512)
def _step_of(rule: Callable[..., Array], *specs: Spec) -> Step:
    def body(*arrays: Array) -> Array:
        return rule(*[converted(x, x.dtype) for x in arrays])

    return traced_step(body, specs, {}, weak=True)


def _sum(result: Array, x: Array, y: Array) -> Array:
    return checked(result, _NO_WRAPPING, ((x ^ result) & (y ^ result)) < 0)


def _difference(result: Array, x: Array, y: Array) -> Array:
    return checked(result, _NO_WRAPPING, ((x ^ y) & (x ^ result)) < 0)


def has_wrapped(result: Array, estimate: Array) -> Array:
    """Wrapping moves a result by 2**64 or more, and rounding moves its estimate by far less."""
    return abs(estimate - converted(result, FLOAT64)) > 2.0**62


def _product(result: Array, x: Array, y: Array) -> Array:
    return checked(result, _NO_WRAPPING, has_wrapped(result, converted(x, FLOAT64) * y))


def _negation(result: Array, x: Array) -> Array:
    return checked(result, NO_OVERFLOW, x == _LEAST)


def _remainder(result: Array, x: Array, y: Array) -> Array:
    return checked(result, NO_ZERO, y == 0)


def _floor_quotient(result: Array, x: Array, y: Array) -> Array:
    return checked(_remainder(result, x, y), NO_OVERFLOW, (x == _LEAST) & (y == -1))


def _right_shift(result: Array, x: Array, count: Array) -> Array:
    return checked(result, _SHIFT_COUNT, count)


def _left_shift(result: Array, x: Array, count: Array) -> Array:
    return checked(_right_shift(result, x, count), NO_OVERFLOW, (result >> count) != x)


# By the name of the function that the operator stands for.
RULES: dict[str, Callable[..., Array]] = {
    "add": _sum,
    "subtract": _difference,
    "multiply": _product,
    "negative": _negation,
    "positive": lambda result, x: result,
    "abs": _negation,
    "remainder": _remainder,
    "floor_divide": _floor_quotient,
    "bitwise_right_shift": _right_shift,
    "bitwise_left_shift": _left_shift,
}
