"""The custom calls by which a program checks itself. Each raises `CheckError` if it fails."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.dialects.stablehlo.call_options import backend_options
from plait.errors import CheckError, PlaitError
from plait.interp.numbers import Array, bits_of, precise, widened
from plait.ir import Op
from plait.ir.types import element_of

_TOLERANCE = 1e-3
_MAX_ULPS = 3


def _is_equal(op: Op, actual: Array, expected: Array) -> Any:
    return widened(actual) == widened(expected)


def _is_almost_equal(op: Op, actual: Array, expected: Array) -> Any:
    tolerance = backend_options(op).get("tolerance", _TOLERANCE)
    return _same_or(np.abs(precise(actual) - precise(expected)) <= tolerance, actual, expected)


def _is_close(op: Op, actual: Array, expected: Array) -> Any:
    """At most a few representable values apart."""
    if not element_of(actual.dtype).is_inexact:
        return _is_equal(op, actual, expected)
    x, y = [bits_of(np.abs(value)).astype(np.uint64) for value in (actual, expected)]
    same_sign = np.signbit(widened(actual)) == np.signbit(widened(expected))
    steps = np.where(same_sign, np.maximum(x, y) - np.minimum(x, y), x + y)
    limit = backend_options(op).get("max_ulp_difference", _MAX_ULPS)
    return _same_or(steps <= limit, actual, expected)


def _same_or(is_near: Any, actual: Array, expected: Array) -> Any:
    x, y = widened(actual), widened(expected)
    return (x == y) | (np.isnan(x) & np.isnan(y)) | (is_near & np.isfinite(x) & np.isfinite(y))


def _expectation(agrees: Callable[[Op, Array, Array], Any]) -> Callable[..., list[Any]]:
    def expect(op: Op, actual: Array, expected: Array) -> list[Any]:
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise PlaitError(
                f"it cannot compare a {op.operands[0].type} with a {op.operands[1].type}"
            )
        if actual.dtype.kind == "c":
            passed = agrees(op, actual.real, expected.real) & agrees(op, actual.imag, expected.imag)
        else:
            passed = agrees(op, actual, expected)
        if not passed.all():
            index = tuple(np.argwhere(~passed)[0].tolist())
            raise CheckError(
                f"{op['call_target_name']} failed for {np.count_nonzero(~passed)} of {passed.size} "
                f"elements: at {list(index)} the value is {actual[index]}, not {expected[index]}"
            )
        return []

    return expect


def _shape_assertion(op: Op, holds: Array, *sizes: Array) -> list[Any]:
    """The message refers to the sizes as `{0}`, `{1}` and so on."""
    if not holds:
        shown = {f"{{{i}}}": str(size) for i, size in enumerate(sizes)}
        message = str(op.attributes.get("error_message", "a shape assertion failed"))
        raise CheckError(re.sub(r"\{\d+\}", lambda field: shown.get(field[0], field[0]), message))
    return []


CUSTOM_CALLS: dict[str, Callable[..., list[Any]]] = {
    "check.expect_eq": _expectation(_is_equal),
    "check.expect_almost_eq": _expectation(_is_almost_equal),
    "check.expect_close": _expectation(_is_close),
    "shape_assertion": _shape_assertion,
}
