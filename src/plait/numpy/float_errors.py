"""`seterr` and `errstate`, less the settings that plait cannot honour.

They are refused at once here. If NumPy itself is given them, `frontend/lazy/traps.py` refuses
arithmetic.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.errors import PlaitValueError
from plait.frontend.lazy.traps import TRAPS
from plait.numpy.arguments import numpys_errors


def _require_passive(function: str, settings: Mapping[str, Any]) -> None:
    for name, setting in settings.items():
        if setting in TRAPS:
            raise PlaitValueError(
                f"{function}({name}={setting!r}) is not supported, because plait does not detect "
                "floating-point errors. Test the result with plait.numpy.isfinite instead"
            )


def seterr(
    all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None
) -> Any:
    """`numpy.seterr`, which steers NumPy's own warnings. "raise", "call" and "log" are refused."""
    settings = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    _require_passive("seterr", settings)
    with numpys_errors("seterr"):
        return np.seterr(**settings)


def errstate(**settings: Any) -> np.errstate:
    """`numpy.errstate`, with the settings that `seterr` takes."""
    _require_passive("errstate", settings)
    with numpys_errors("errstate"):
        return np.errstate(**settings)
