"""Runs LAPACK over a stack of matrices from generated code, with no Python for each matrix.

Fortran takes every argument by address, and matrices by columns. A routine is described by the
list of its arguments, from which the loop is written: copy in, call, copy out.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from plait.codegen.elements import memory_scalar
from plait.codegen.llvm import Val
from plait.ir import Op
from plait.ir.types import F32
from plait.opt.expand.lapack_calls import LapackCall, read_call
from plait.runtime.library.routines import Routine, RoutineCode

_BLOCK = 64  # Workspace for each row or column, which lets LAPACK use its blocked algorithms.
_LARGEST_SHARED = 64 * 64  # Elements. On larger matrices, the library may use threads of its own.
_NANOSECONDS_PER_ELEMENT = 20
_BAND = 16
_OTHER = {"L": "U", "U": "L"}
_ITERATIVE = ("syevd", "gesdd")  # These may never finish on infinities and NaNs.


class _Array(NamedTuple):
    """An argument that starts as an operand, or ends as a result, or both."""

    operand: int | None = None
    result: int | None = None
    by_columns: bool = True  # If not, LAPACK is given the transpose, which needs no rearranging.
    skip: int = 0  # Elements at its start that LAPACK is not shown.


class _Work(NamedTuple):
    elements: int  # Of the matrix's type, which is at least as wide as an integer.


_Argument = _Array | _Work | int | float | str


def _potrf(n: int, uplo: str) -> list[_Argument]:
    return [_OTHER[uplo], n, _Array(0, 0, by_columns=False), n, _Array(result=1)]


def _trsm(m: int, n: int, side: str, uplo: str, trans_x: str, diag: str) -> list[_Argument]:
    letters = ["R" if side == "L" else "L", _OTHER[uplo], trans_x, diag]
    a, b = _Array(0, by_columns=False), _Array(1, 0, by_columns=False)
    return [*letters, n, m, 1.0, a, m if side == "L" else n, b, n]


def _getrf(m: int, n: int, k: int) -> list[_Argument]:
    return [m, n, _Array(0, 0), m, _Array(result=1), _Array(result=2)]


def _geqrf(m: int, n: int, k: int) -> list[_Argument]:
    return [m, n, _Array(0, 0), m, _Array(result=1), *_workspace(_BLOCK * n), _Work(1)]


def _orgqr(m: int, n: int, r: int) -> list[_Argument]:
    return [m, n, r, _Array(0, 0), m, _Array(1), *_workspace(_BLOCK * n), _Work(1)]


def _syevd(n: int, mode: str, uplo: str) -> list[_Argument]:
    work = [*_workspace(2 * n * n + _BLOCK * n), *_workspace(3 + 5 * n)]
    return [mode, uplo, n, _Array(0, 0), n, _Array(result=1), *work, _Array(result=2)]


def _gesdd(m: int, n: int, k: int, mode: str) -> list[_Argument]:
    vectors: list[_Argument] = [_Array(result=2), m, _Array(result=3), n if mode == "A" else k]
    work = [*_workspace(4 * k * k + _BLOCK * (m + n)), _Work(8 * k)]
    return [mode, m, n, _Array(0, 0), m, _Array(result=1), *vectors, *work, _Array(result=4)]


def _gtsv(m: int, n: int) -> list[_Argument]:
    bands = [_Array(0, 0, skip=1), _Array(1, 1), _Array(2, 2)]
    return [m, n, *bands, _Array(3, 3), m, _Array(result=4)]


def _workspace(count: int) -> list[_Argument]:
    return [_Work(count), count]


_ARGUMENTS: Mapping[str, Callable[..., list[_Argument]]] = {
    "potrf": _potrf,
    "trsm": _trsm,
    "getrf": _getrf,
    "geqrf": _geqrf,
    "orgqr": _orgqr,
    "syevd": _syevd,
    "gesdd": _gesdd,
    "gtsv": _gtsv,
}


def routine(op: Op) -> Routine | None:
    call = read_call(op)
    if call is None:
        return None
    arguments = _ARGUMENTS[call.routine](**call.extents, **call.options)
    largest = max(value.tensor.size for value in op.operands + op.results) // call.count
    if max(largest, *[x for x in arguments if isinstance(x, int)]) >= 1 << 31:
        return None
    loop = _Loop(op, call, arguments)
    shared = call.count * largest if largest <= _LARGEST_SHARED else 0
    return loop.code.routine(call.count, loop.one_matrix, shared * _NANOSECONDS_PER_ELEMENT)


class _Loop:
    def __init__(self, op: Op, call: LapackCall, arguments: Sequence[_Argument]) -> None:
        self.code = RoutineCode(len(op.operands) + len(op.results))
        self.op, self.call, self.arguments = op, call, arguments
        self.element = op.operands[0].tensor.element
        self.scalar, self.itemsize = memory_scalar(self.element), self.element.dtype.itemsize

    def one_matrix(self, index: Val) -> None:
        code, name = self.code, ("s" if self.element is F32 else "d") + self.call.routine
        afterwards: list[Callable[[], None]] = []
        pointers = [
            self._array(x, index, afterwards) if isinstance(x, _Array) else self._local(x)
            for x in self.arguments
        ]

        def solve() -> list[Val]:
            code.call_at(code.number(_address(name)), *pointers)
            for step in afterwards:
                step()
            return []

        def refuse() -> list[Val]:
            code.refuse()
            return []

        if self.call.routine in _ITERATIVE:
            code.either(self._is_finite(index), solve, refuse)
        else:
            solve()

    def _local(self, argument: _Work | float | str) -> Val:
        code = self.code
        if isinstance(argument, _Work):
            return code.scratch(argument.elements * self.itemsize)
        if isinstance(argument, str):
            value = code.number(ord(argument)).resize(8)
        elif isinstance(argument, int):
            value = code.number(argument).resize(32)
        else:
            value = code.constant(argument, self.scalar)
        place = code.stack(8)
        code.store(value, place)
        return place

    def _array(self, array: _Array, index: Val, afterwards: list[Callable[[], None]]) -> Val:
        """Where LAPACK finds the array, which is first copied there if need be."""
        code = self.code
        result = None if array.result is None else len(self.op.operands) + array.result
        positions = [position for position in (array.operand, result) if position is not None]
        first, last = (self._item(position, index) for position in (positions[0], positions[-1]))
        shape, nbytes = self._item_size(positions[0])
        if array.by_columns and len(shape) == 2:
            columns = code.scratch(nbytes)
            if array.operand is not None:
                self._transpose(first, columns, *shape)
            if result is not None:
                afterwards.append(lambda: self._transpose(columns, last, *reversed(shape)))
            return columns
        if len(positions) == 2:
            is_volatile = code.constant(0, "i1")
            code.call(
                "llvm.memcpy.p0.p0.i64", [last, first, code.number(nbytes), is_volatile], "void"
            )
        return code.offset(last, array.skip, self.scalar)

    def _item_size(self, position: int) -> tuple[tuple[int, ...], int]:
        """The shape and the bytes of a buffer's share for one matrix of the batch."""
        type = (self.op.operands + self.op.results)[position].tensor
        return type.shape[len(self.call.batch) :], type.nbytes // self.call.count

    def _item(self, position: int, index: Val) -> Val:
        code = self.code
        return code.offset(code.buffer(position), index * code.number(self._item_size(position)[1]))

    def _transpose(self, source: Val, target: Val, rows: int, columns: int) -> None:
        code, scalar = self.code, self.scalar
        height, width = code.number(rows), code.number(columns)

        def move(row: Val, column: Val) -> None:
            value = code.load(code.offset(source, row * width + column, scalar), scalar)
            code.store(value, code.offset(target, column * height + row, scalar))

        def band(top: Val) -> None:  # So few rows stay in the cache from one column to the next.
            bottom = code.intrinsic("smin", top + _BAND, height)
            code.loop(0, width, 1, lambda j: code.loop(top, bottom, 1, lambda i: move(i, j)))

        code.loop(0, height, _BAND, band)

    def _is_finite(self, index: Val) -> Val:
        code, matrix = self.code, self._item(0, index)

        def test(i: Val, so_far: Val) -> list[Val]:
            x = code.load(code.offset(matrix, i, self.scalar), self.scalar)
            return [so_far & (code.intrinsic("fabs", x) < math.inf)]

        size = code.number(math.prod(self._item_size(0)[0]))
        return code.loop(0, size, 1, test, [code.constant(1, "i1")])[0]


def _address(name: str) -> int:
    """Of a routine, from the C interface that SciPy offers to Cython."""
    capsule = _exports("cython_blas" if name.endswith("trsm") else "cython_lapack")[name]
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
