"""Runs LAPACK over a stack of matrices from generated code, with no Python for each matrix.

Fortran takes every argument by address, and matrices by columns. A routine is described by the
list of its arguments, from which the loop is written: copy in, call, copy out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from plait.backend.abi import ALIGNMENT
from plait.backend.codegen.elements import memory_scalar
from plait.backend.codegen.llvm import Val
from plait.backend.codegen.target import host_target
from plait.backend.cpu.library.kernels import LibraryKernel
from plait.backend.cpu.unit import KernelCode
from plait.index import ceil_div
from plait.ir import Op
from plait.ir.types import F32
from plait.opt.expand.lapack_calls import LapackCall, read_call

_BLOCK = 64  # Workspace for each row or column, which lets LAPACK use its blocked algorithms.
_LARGEST_SHARED = 64 * 64  # Elements. On larger matrices, the library may use threads of its own.
_LARGEST = 4096 * 4096  # Elements. It keeps every count that LAPACK is given within 32 bits.
_STACK_BYTES = 320 << 10  # Enough for the SVD of a 64 by 64 matrix of doubles.
# A rough price for each matrix, and for each of its elements. It only cuts tasks.
_CYCLES, _CYCLES_PER_ELEMENT = 400, 40
_NOT_FINITE = -4  # The status of a matrix that holds a NaN or an infinity.
_BAND = 16  # Rows that are transposed together.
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


def _trsv(m: int, n: int, side: str, uplo: str, trans_x: str, diag: str) -> list[_Argument]:
    """For one column, which `trsm` would spend longer packing than solving."""
    letters = [_OTHER[uplo], "T" if trans_x == "N" else "N", diag]
    return [*letters, m, _Array(0, by_columns=False), m, _Array(1, 0), 1]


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
    "trsv": _trsv,
    "getrf": _getrf,
    "geqrf": _geqrf,
    "orgqr": _orgqr,
    "syevd": _syevd,
    "gesdd": _gesdd,
    "gtsv": _gtsv,
}


def _fortran_call(call: LapackCall) -> tuple[str, list[_Argument]]:
    is_vector = call.routine == "trsm" and call.options["side"] == "L" and call.extents["n"] == 1
    name = "trsv" if is_vector else call.routine
    return name, _ARGUMENTS[name](**call.extents, **call.options)


def kernel(op: Op) -> LibraryKernel | None:
    """The kernel for a custom call to LAPACK; None for any other, or if it is too large."""
    call = read_call(op)
    if call is None:
        return None
    elements = max(value.tensor.size for value in op.operands + op.results) // call.count
    return _Loop(op, call, elements).emit() if elements <= _LARGEST else None


class _Loop:
    """Every size is an argument, so that few shapes need code of their own."""

    def __init__(self, op: Op, call: LapackCall, elements: int) -> None:
        self.code, self.call = KernelCode(host_target()), call
        self.number = self.code.argument_size
        self.types = [value.tensor for value in op.operands + op.results]
        self.first_result, self.element = len(op.operands), self.types[0].element
        self.scalar = memory_scalar(self.element)
        self.routine = ("s" if self.element is F32 else "d") + _fortran_call(call)[0]
        self.copies_out: list[tuple[Val, Val, int, int]] = []
        self.scratch_bytes = sum(map(self._room, _fortran_call(call)[1]))
        # Threads may share the batch only if each has its scratch on its own stack.
        self.uses_stack = self.scratch_bytes <= _STACK_BYTES
        self.each = 1 if self.uses_stack and elements <= _LARGEST_SHARED else call.count
        self.cycles = call.count * (_CYCLES + _CYCLES_PER_ELEMENT * elements)

    def emit(self) -> LibraryKernel:
        code, step = self.code, self.number(self.each)
        self.free = code.stack(_STACK_BYTES) if self.uses_stack else code.buffer(len(self.types))
        code.loop(code.first_task * step, code.end_task * step, 1, self.one_matrix)
        text = code.done(self.call.count // self.each, self.cycles)
        return LibraryKernel(text, 0 if self.uses_stack else self.scratch_bytes, (self.routine,))

    def one_matrix(self, index: Val) -> None:
        if self.call.routine in _ITERATIVE:
            self.code.either(
                self._is_finite(index), lambda: self._solve(index), lambda: self._refuse(index)
            )
        else:
            self._solve(index)

    def _solve(self, index: Val) -> list[Val]:
        arguments = _fortran_call(self.call)[1]
        pointers = [
            self._array(x, index) if isinstance(x, _Array) else self._local(x) for x in arguments
        ]
        self.code.call(self.routine, pointers, "void")
        for copy in self.copies_out:
            self._transpose(*copy)
        return []

    def _refuse(self, index: Val) -> list[Val]:
        """Give zeros, and the status by which LAPACK refuses a matrix."""
        code, status = self.code, len(self.types) - 1
        for position in range(self.first_result, status):
            self._fill("memset.p0", position, index, code.constant(0, "i8"))
        code.store(code.constant(_NOT_FINITE, "i32"), self._item(status, index))
        return []

    def _room(self, argument: _Argument) -> int:
        """The bytes of scratch that an argument takes: its workspace, or its matrix by columns."""
        elements = argument.elements if isinstance(argument, _Work) else 0
        if isinstance(argument, _Array) and argument.by_columns:
            shape = self._shape(self._positions(argument)[0])
            elements = math.prod(shape) if len(shape) == 2 and min(shape) > 1 else 0
        return ceil_div(elements * self.element.dtype.itemsize, ALIGNMENT) * ALIGNMENT

    def _allocate(self, argument: _Argument) -> Val:
        taken, self.free = self.free, self.code.offset(self.free, self.number(self._room(argument)))
        return taken

    def _positions(self, array: _Array) -> list[int]:
        """The numbers of its buffers: the operand's, the result's, or both."""
        result = None if array.result is None else self.first_result + array.result
        return [position for position in (array.operand, result) if position is not None]

    def _local(self, argument: _Work | float | str) -> Val:
        if isinstance(argument, _Work):
            return self._allocate(argument)
        if isinstance(argument, str):
            value = self.number(ord(argument)).resize(8)
        elif isinstance(argument, int):
            value = self.number(argument).resize(32)
        else:
            value = self.code.constant(argument, self.scalar)
        place = self.code.stack(8)
        self.code.store(value, place)
        return place

    def _array(self, array: _Array, index: Val) -> Val:
        """Where LAPACK finds the array, which is first copied there if need be."""
        positions = self._positions(array)
        first, last = self._item(positions[0], index), self._item(positions[-1], index)
        if self._room(array):
            (rows, columns), transposed = self._shape(positions[0]), self._allocate(array)
            if array.operand is not None:
                self._transpose(first, transposed, rows, columns)
            if array.result is not None:
                self.copies_out.append((transposed, last, columns, rows))
            return transposed
        if len(positions) == 2:
            self._fill("memcpy.p0.p0", positions[1], index, first)
        return self.code.offset(last, array.skip, self.scalar)

    # An item is a buffer's share for one matrix of the batch.

    def _shape(self, position: int) -> tuple[int, ...]:
        return self.types[position].shape[len(self.call.batch) :]

    def _bytes(self, position: int) -> Val:
        return self.number(self.types[position].nbytes // self.call.count)

    def _item(self, position: int, index: Val) -> Val:
        return self.code.offset(self.code.buffer(position), index * self._bytes(position))

    def _fill(self, intrinsic: str, position: int, index: Val, source: Val) -> None:
        arguments = [self._item(position, index), source, self._bytes(position)]
        self.code.call(f"llvm.{intrinsic}.i64", [*arguments, self.code.constant(0, "i1")], "void")

    def _load(self, matrix: Val, place: Val) -> Val:
        return self.code.load(self.code.offset(matrix, place, self.scalar), self.scalar)

    def _transpose(self, source: Val, target: Val, rows: int, columns: int) -> None:
        code, height, width = self.code, self.number(rows), self.number(columns)

        def move(row: Val, column: Val) -> None:
            value = self._load(source, row * width + column)
            code.store(value, code.offset(target, column * height + row, self.scalar))

        def band(top: Val) -> None:  # So few rows stay in the cache from one column to the next.
            bottom = code.intrinsic("smin", top + _BAND, height)
            code.loop(0, width, 1, lambda j: code.loop(top, bottom, 1, lambda i: move(i, j)))

        code.loop(0, height, _BAND, band)

    def _is_finite(self, index: Val) -> Val:
        """Of the first operand, or of the triangle of it that the routine reads."""
        code, matrix, uplo = self.code, self._item(0, index), self.call.options.get("uplo")
        height, width = map(self.number, self._shape(0))

        def row(i: Val, so_far: Val) -> list[Val]:
            def test(j: Val, so_far: Val) -> list[Val]:
                size = code.intrinsic("fabs", self._load(matrix, i * width + j))
                return [so_far & (size < math.inf)]

            start, stop = i if uplo == "U" else 0, i + 1 if uplo == "L" else width
            return code.loop(start, stop, 1, test, [so_far])

        return code.loop(0, height, 1, row, [code.constant(1, "i1")])[0]
