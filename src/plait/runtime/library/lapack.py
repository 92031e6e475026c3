"""Finds the routines of BLAS and LAPACK that generated code calls, in SciPy."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import sys
from typing import Any


def routine_address(name: str) -> int:
    """The address of a routine such as "dgetrf", from the interface that SciPy offers Cython."""
    capsule = _exports("cython_blas" if name[1:] in ("trsm", "trsv") else "cython_lapack")[name]
    api, text = ctypes.pythonapi, ctypes.c_char_p
    signature = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, text)
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, signature(capsule)))


@functools.cache
def _exports(extension: str) -> Any:
    """Loads one module of `scipy.linalg` without the package, which takes ten times as long."""
    name = f"scipy.linalg.{extension}"
    package = None if "scipy.linalg" in sys.modules else importlib.util.find_spec("scipy.linalg")
    spec = package and importlib.machinery.PathFinder.find_spec(
        name, package.submodule_search_locations
    )
    if spec is None or spec.loader is None:
        return importlib.import_module(name).__pyx_capi__
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # So that the package, if imported later, binds it as usual.
    return module.__pyx_capi__
