"""Refuses arithmetic while NumPy is set to act on floating-point errors.

Kernels do not watch the processor's flags, so a program that asked to be stopped at an overflow
would run on with an infinity. The test is made when an op is recorded, which is when NumPy would
have raised. Reading an array records no arithmetic, so a library may convert one at any time.
"""

from __future__ import annotations

import contextvars

import numpy as np

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import is_exact
from plait.errors import PlaitValueError
from plait.ir import Op, Region

TRAPS = ("raise", "call", "log")

_DIVISIONS = (hlo.DIVIDE, hlo.REMAINDER)
_ROUNDED = (hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY, hlo.SQRT)


def _numpys_variable() -> contextvars.ContextVar[object]:
    """The context variable that holds NumPy's settings. It is far quicker to read than `geterr`."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context))


# Given None, it gives that until the settings are first changed, and then an object per change.
numpy_settings = _numpys_variable().get
_harmless: object = None  # The last of those that had no trap.


def is_trapping() -> bool:
    global _harmless
    if (settings := numpy_settings(None)) is None or settings is _harmless:
        return False
    if any(setting in TRAPS for setting in np.geterr().values()):
        return True
    _harmless = settings
    return False


def refuse_traps(work: Region) -> None:
    if is_trapping() and any(map(_may_trap, work.walk())):
        traps = ", ".join(f"{name}={how!r}" for name, how in np.geterr().items() if how in TRAPS)
        raise PlaitValueError(
            f"NumPy is set to {traps}, but plait does not detect floating-point errors. Compute "
            "this under numpy.errstate(all='ignore'), and test the result with isfinite"
        )


def _may_trap(op: Op) -> bool:
    if op.kind is hlo.CONVERT:
        source, target = op.operands[0].tensor.element, op.result.tensor.element.dtype
        return source.is_inexact and target.kind != "b" and not np.can_cast(source.dtype, target)
    if op.kind in _ROUNDED:
        return op.result.tensor.element.is_inexact
    return op.kind in _DIVISIONS or not is_exact(op)
