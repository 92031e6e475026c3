"""Decides which factorisations, sorts and FFTs become kernels, and which stay library calls.

A call has a fixed cost, and a further one for each matrix or row. Kernels have neither, but do more
arithmetic and must be compiled. So they take the small problems that come up often.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Module, Op, Rebuilder, Value
from plait.ir.types import F32, F64, I32
from plait.opt.expand import factorisations, fourier, sorting
from plait.opt.expand.lapack_calls import cholesky_by_call, read_call, solve_by_call
from plait.opt.tensor import simplify
from plait.opt.tensor.constants import splat_of
from plait.opt.tensor.loops import trip_count

_CANDIDATES = (hlo.CUSTOM_CALL, hlo.CHOLESKY, hlo.TRIANGULAR_SOLVE, hlo.FFT, hlo.SORT, chlo.TOP_K)
_ASSUMED_TRIPS = 32  # Of a loop that is not counted.
_MOST_FFT_ELEMENTS = 1 << 16  # Each stage passes over them all, so they must stay in the cache.

# Times in nanoseconds, on one core. A step is one column's, and an element is the result's.
_LEAST_SAVING = 50_000  # For one run of the program, below which compiling does not pay.
_NATIVE_CALL, _NUMPY_CALL, _INTERPRETED_CALL = 2000, 25_000, 100_000
_LAPACK_MATRIX, _LAPACK_ELEMENT, _LAPACK_ELEMENT_STEP = 150, 8, 0.03
_LOOP_STEP, _LOOP_ELEMENT_STEP = 200, 0.6
_SORTED_ROW, _SORTED_ELEMENT, _TOP_K_ELEMENT, _COUNTED_PAIR = 60, 10, 2, 0.3
_FOURIER_TERM = 0.3


def expand_library_calls(module: Module) -> Module:
    """Turn small factorisations, solves, sorts and FFTs that run many times into kernels.

    Other Cholesky factorisations and triangular solves become LAPACK's custom calls. Needs a
    simplified module, and leaves one.

    >>> import plait.numpy as xp
    >>> from plait.report.examples import show_pass
    >>> show_pass("expand-library-calls", xp.linalg.cholesky, (100, 100))
    before:
      func.func public @main(%x: tensor<100x100xf32>) -> tensor<100x100xf32> {
        %0 = stablehlo.cholesky %x, lower = true : tensor<100x100xf32>
        ...
    after:
      func.func public @main(%x: tensor<100x100xf32>) -> tensor<100x100xf32> {
        %0:2 = stablehlo.custom_call @lapack_spotrf_ffi(%x) ...
    """
    if not any(op.kind in _CANDIDATES for op in module.walk()):
        return module
    expander = _Expander(TensorBuilder())
    expanded = module.map_bodies(expander.region)
    return simplify(expanded) if expander.has_changed else module


class _Expander(Rebuilder[TensorBuilder]):
    runs = 1  # How often the open region runs.
    has_changed = False

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if _tests_lu_arguments(op):
            self.has_changed = True
            return [self.builder.full(op.result.tensor, True)]
        outside = self.runs
        if op.kind is hlo.WHILE:
            self.runs *= trip_count(op) or _ASSUMED_TRIPS
        results = self.keep(op, operands)
        self.runs = outside
        if op.kind in _CANDIDATES and results and results[0].op and not op.has_effects():
            expansion = _expansion(self.builder, results[0].op, self.runs)
            self.has_changed |= expansion is not None
            return expansion or results
        return results


def _tests_lu_arguments(op: Op) -> bool:
    """Whether it is JAX's `status >= 0`. That always holds, as only a bad argument fails it."""
    if op.kind is not hlo.COMPARE or op["comparison_direction"] != "GE":
        return False
    status, bound = op.operands
    call = read_call(status.op) if status.op else None
    is_lu = call is not None and call.routine == "getrf"
    return is_lu and status.tensor.element is I32 and splat_of(bound) == 0


def _expansion(b: TensorBuilder, op: Op, runs: int) -> Sequence[Value] | None:
    if op.kind is hlo.CUSTOM_CALL:
        return _loop(b, op, runs)
    if not all(value.tensor.is_static and value.tensor.size for value in op.operands + op.results):
        return None
    if op.kind is hlo.SORT:
        return _sort(b, op, runs)
    if op.kind is chlo.TOP_K:
        return _top_k(b, op, runs)
    if op.kind is hlo.FFT:
        return _fft(b, op, runs)
    if op.result.tensor.element not in (F32, F64):
        return None
    by_call = cholesky_by_call if op.kind is hlo.CHOLESKY else solve_by_call
    return [by_call(b, op, lambda call: _loop(b, call, runs) or b.append(call))]


def _loop(b: TensorBuilder, op: Op, runs: int) -> Sequence[Value] | None:
    call = read_call(op)
    if call is None or call.routine not in factorisations.LOOPS:
        return None
    steps, elements = min(op.operands[0].shape[-2:]), op.results[0].tensor.size
    each_element = _LAPACK_ELEMENT + _LAPACK_ELEMENT_STEP * steps
    library = _NATIVE_CALL + _LAPACK_MATRIX * call.count + each_element * elements
    loop = steps * (_LOOP_STEP + _LOOP_ELEMENT_STEP * elements)
    return (
        factorisations.LOOPS[call.routine](b, op, call)
        if runs * (library - loop) > _LEAST_SAVING
        else None
    )


def _sort(b: TensorBuilder, op: Op, runs: int) -> Sequence[Value] | None:
    x = op.operands[0].tensor
    length = x.shape[op["dimension"]]
    packing = _NUMPY_CALL + _SORTED_ROW * x.size / length + _SORTED_ELEMENT * x.size
    # The interpreter packs as well, but takes about twice as long.
    if runs * packing + (runs - 1) * _INTERPRETED_CALL < _LEAST_SAVING:
        return None
    is_short = _COUNTED_PAIR * length * x.size < packing
    return sorting.sort(b, op, sorting.by_counting if is_short else sorting.by_packing)


def _top_k(b: TensorBuilder, op: Op, runs: int) -> Sequence[Value] | None:
    x = op.operands[0].tensor
    saving = _NATIVE_CALL + (_TOP_K_ELEMENT - _COUNTED_PAIR * x.shape[-1]) * x.size
    return sorting.top_k(b, op, sorting.by_counting) if runs * saving > _LEAST_SAVING else None


def _fft(b: TensorBuilder, op: Op, runs: int) -> Sequence[Value] | None:
    elements = max(op.operands[0].tensor.size, op.result.tensor.size)
    summed = sum(length for length in op["fft_length"] if not fourier.has_butterflies(length))
    saving = _NUMPY_CALL * len(op["fft_length"]) - _FOURIER_TERM * summed * elements
    pays = elements <= _MOST_FFT_ELEMENTS and runs > 1 and runs * saving > _LEAST_SAVING
    return [fourier.fft(b, op)] if pays else None
