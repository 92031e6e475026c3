"""Python's operators, where every operand is a Python number and one of them is traced.

They differ from NumPy's functions in two ways. The result is a Python number again, and so is weak:
`n * n` gives way to an array's dtype, where `square(n)` is an `int64`. And they raise, or change
type, where NumPy gives an infinity or NaN. Each such case gets a check, unless a number that is
written in the program rules it out.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from plait.autodiff.markers import WITH_FLOAT
from plait.checks.ops import Check
from plait.numpy.arithmetic import floor_divide, pow, remainder, unchecked_power
from plait.numpy.arrays import Array
from plait.numpy.binding import apply
from plait.numpy.checks import checked
from plait.numpy.comparisons import isinf, where
from plait.numpy.conversion import as_array
from plait.numpy.data_types import BOOL, FLOAT64, INT64, is_complex, is_inexact
from plait.numpy.primitives import converted
from plait.numpy.python_integers import (
    NO_OVERFLOW,
    NO_ZERO,
    RULES,
    TracedOverflowError,
    TracedValueError,
    by_rule,
    has_wrapped,
    weakened,
)

_DIVISIONS = ("divide", "floor_divide", "remainder")
_MULTIPLIED_POWERS = range(1, 9)

_EXACT_FLOATS = 2.0**53  # Every integer below this is a float64.

_EXPONENT = Check(
    0,
    2**63 - 1,
    TracedValueError,
    "an integer to the power {} is a float, but this one is traced, and is used as an integer. "
    "Make the base a float",
)
_REAL = Check(
    0,
    0,
    TracedValueError,
    "a fractional power of a negative Python number is complex, but this one is traced, and is "
    "used as a float. Make the base complex, or use plait.numpy.power for NaN",
)
_FINITE = Check(0, 0, TracedOverflowError, "this power of a Python float is too large")


def operate(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """The operator that stands for the namespace's function of this name."""
    if name == "divmod":
        quotient = operate("floor_divide", floor_divide, *operands)
        return quotient, operate("remainder", remainder, *operands)
    are_integers = not any(map(_is_inexact, operands))
    if name == "pow" and are_integers:
        return _power_of_integers(*map(_as_integer, operands))
    if name == "pow":
        return weakened(_power(*operands))
    if are_integers and name in RULES:
        integers = [_as_integer(x) for x in operands]
        return by_rule(RULES[name], function(*integers), *integers)
    result = function(*operands)
    if name in _DIVISIONS:
        result = _unless(result, NO_ZERO, operands[1] == 0)
    return weakened(result)


def _is_inexact(x: Any) -> bool:
    return is_inexact(x.dtype) if type(x) is Array else isinstance(x, (float, complex))


def _as_integer(x: Any) -> Any:
    """Truths count as 0 and 1."""
    if type(x) is not Array:
        return int(x)
    return converted(x, INT64) if x.dtype == BOOL else x


def _power_of_integers(base: Any, exponent: Any) -> Array:
    if type(exponent) is int and exponent < 0:
        return weakened(_power(base, float(exponent)))
    if type(exponent) is int and exponent in _MULTIPLIED_POWERS:
        return reduce(operator.mul, [weakened(base)] * exponent)
    return by_rule(_integer_power, unchecked_power(base, exponent), base, exponent)


def _integer_power(result: Array, base: Array, exponent: Array) -> Array:
    """Where it is used as a float, as in `x * 2**-n`, it may be a fraction or be of any size."""
    estimate = converted(base, FLOAT64) ** converted(exponent, FLOAT64)
    whole = converted(unchecked_power(base, abs(exponent)), FLOAT64)
    can_grow = (base > 1) | (base < -1)  # For (-1)**n this folds, and the estimate is dead.
    is_rounded = can_grow & (
        (abs(estimate) >= _EXACT_FLOATS) | (abs(estimate) <= 1 / _EXACT_FLOATS)
    )
    real = where(is_rounded, estimate, where(exponent < 0, 1 / whole, whole))
    is_undefined = (base == 0) & (exponent < 0)
    result = checked(checked(result, NO_ZERO, is_undefined), _EXPONENT, exponent)
    result = checked(result, NO_OVERFLOW, can_grow & has_wrapped(whole, estimate))
    return apply(WITH_FLOAT, result, checked(real, NO_ZERO, is_undefined))


def _power(base: Any, exponent: Any) -> Array:
    is_fractional = _is_inexact(exponent)
    base, exponent = [_as_inexact(x) for x in (base, exponent)]
    result = pow(base, exponent)
    are_finite = abs(base) < math.inf, abs(exponent) < math.inf
    if is_complex(result.dtype):
        result = _unless(result, NO_ZERO, base == 0, (exponent.real < 0) | (exponent.imag != 0))
        return _unless(result, _FINITE, isinf(result), *are_finite)
    result = _unless(result, _REAL, is_fractional, base < 0, exponent % 1 > 0)
    result = _unless(result, NO_ZERO, base == 0, exponent < 0, are_finite[1])
    can_grow = (exponent < 0) | (exponent > 1)
    return _unless(result, _FINITE, can_grow, isinf(result), *are_finite)


def _as_inexact(x: Any) -> Any:
    """If it is traced, it becomes an ordinary array, whose operators have no checks."""
    if type(x) is not Array:
        return x * 1.0 if type(x) is not complex else x
    return converted(x, x.dtype if _is_inexact(x) else FLOAT64)


def _unless(result: Array, check: Check, *conditions: Array | bool) -> Array:
    """The result, which fails the check if all the conditions hold."""
    if any(condition is False for condition in conditions):
        return result
    return checked(result, check, as_array(reduce(operator.and_, conditions)))
