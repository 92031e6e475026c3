"""plait: an array compiler in pure Python.

The public names are listed in `__init__.pyi`, and imported on first use so that this is quick.
"""

import importlib
import os
from typing import Any

import lazy_loader

__version__ = "0.1.0"

_import_name, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# `from plait import *` must not replace the user's own `numpy` or `random`.
__all__ = [name for name in _names if name not in ("numpy", "random")]


def __getattr__(name: str) -> Any:
    value = globals()[name] = _import_name(name)  # Kept, since `plait.block` is on a hot path.
    return value


# Under mpiexec, the other ranks would wait for ever for one that has ended.
if os.environ.get("PMI_SIZE", "1") != "1":
    importlib.import_module("plait.runtime.mpi").watch_for_exit()
