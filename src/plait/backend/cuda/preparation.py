"""Rewrites the ops that a GPU runs in its own way."""

from __future__ import annotations

from functools import partial

from plait.backend.costs import GpuCostModel
from plait.backend.cuda import factorisations, products, sorting
from plait.backend.kernel.combiners import single_op
from plait.backend.kernel.updates import scanned_dimension
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.ir import Module, Op, OpDef, Value
from plait.opt.rewrite import Rules, rewrite
from plait.opt.tensor import simplify

_SCAN_BLOCK = 1024  # In elements: eight rounds of a warp. A row of up to four blocks is left whole.
_ENOUGH_SCANS = 2048  # Rows. With so many, a warp for each keeps the memory busy.


def expand_library_calls(module: Module) -> Module:
    """Rewrite factorisations and sorts as kernels around the calls that a GPU has.

    >>> import plait.numpy as xp
    >>> from plait.report.examples import show_pass
    >>> def order(x):
    ...     return xp.argsort(x.view("int32"))
    >>> show_pass("expand-library-calls", order, (100,), backend="cuda")
    before:
      func.func public @main(%x: tensor<100xf32>) -> tensor<100xi64> {
        %0 = stablehlo.iota dim = 0 : tensor<100xi64>
        %1 = stablehlo.bitcast_convert %x : (tensor<100xf32>) -> tensor<100xi32>
        %2:2 = "stablehlo.sort"(%1, %0) <{dimension = 0 : i64, is_stable = true}> ({
        ^bb0(%arg0: tensor<i32>, %arg1: tensor<i32>, %arg2: tensor<i64>, %arg3: tensor<i64>):
          %3 = stablehlo.compare LT, %arg0, %arg1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %3 : tensor<i1>
        }) : (tensor<100xi32>, tensor<100xi64>) -> (tensor<100xi32>, tensor<100xi64>)
        return %2#1 : tensor<100xi64>
      }
    after:
      func.func public @main(%x: tensor<100xf32>) -> tensor<100xi64> {
        %0 = stablehlo.iota dim = 0 : tensor<100xi64>
        %1 = stablehlo.bitcast_convert %x : (tensor<100xf32>) -> tensor<100xi32>
        %2 = "cuda.argsort"(%1) : (tensor<100xi32>) -> tensor<100xi64>
        %3 = "stablehlo.gather"(%0, %2) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims
            = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}> :
            (tensor<100xi64>, tensor<100xi64>) -> tensor<100xi64>
        return %3 : tensor<100xi64>
      }
    """
    expanded = _rewritten(module, _LIBRARY_RULES)
    return module if expanded is module else simplify(expanded)


def prepare_for_gpu(module: Module, how: products.Float32, costs: GpuCostModel) -> Module:
    """Hand large products to cuBLAS, and cut long running totals into blocks.

    It needs what `prepare` leaves: explicit padding, and factors of their product's type.

    >>> from plait.report.examples import show_pass
    >>> show_pass("prepare-for-gpu", lambda a, b: a @ b, (8, 64), (64, 64), backend="cuda")
    before:
      func.func public @main(%a: tensor<8x64xf32>, %b: tensor<64x64xf32>) -> tensor<8x64xf32> {
        %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] {grouping = "LANES"} :
            (tensor<8x64xf32>, tensor<64x64xf32>) -> tensor<8x64xf32>
        return %0 : tensor<8x64xf32>
      }
    after:
      func.func public @main(%a: tensor<8x64xf32>, %b: tensor<64x64xf32>) -> tensor<8x64xf32> {
        %0 = stablehlo.reshape %a : (tensor<8x64xf32>) -> tensor<1x8x64xf32>
        %1 = stablehlo.reshape %b : (tensor<64x64xf32>) -> tensor<1x64x64xf32>
        %2 = "cuda.gemm"(%0, %1) {tf32 = false, transposed = [false, false]} : (tensor<1x8x64xf32>,
            tensor<1x64x64xf32>) -> tensor<1x8x64xf32>
        %3 = stablehlo.reshape %2 : (tensor<1x8x64xf32>) -> tensor<8x64xf32>
        return %3 : tensor<8x64xf32>
      }
    """
    rules: Rules[TensorBuilder] = {
        hlo.DOT_GENERAL: [partial(products.product, how=how, costs=costs)],
        hlo.CONVOLUTION: [partial(products.convolution, how=how, costs=costs)],
        hlo.CONVERT: [products.narrowed],
        hlo.REDUCE_WINDOW: [_split_running_total],
    }
    return _rewritten(module, rules)


def _rewritten(module: Module, rules: Rules[TensorBuilder]) -> Module:
    if not any(op.kind in rules for op in module.walk()):
        return module
    return module.map_bodies(lambda body: rewrite(body, TensorBuilder, rules, rounds=1))


def _split_running_total(b: TensorBuilder, op: Op) -> Value | None:
    """Total each block, and then add the running total of the blocks before it."""
    d, kind, x = scanned_dimension(op), single_op(op.regions[0]), op.operands[0]
    if d is None or kind is None or x.tensor.element is not op.result.tensor.element:
        return None
    length, rank = x.shape[d], x.tensor.rank
    if length <= 4 * _SCAN_BLOCK or not 0 < x.tensor.size // length < _ENOUGH_SCANS:
        return None
    flipped = [d] if op["padding"][d][0] == 0 else []
    neutral = b.constant(hlo.identity(kind, x.tensor.element))
    blocks = -(-length // _SCAN_BLOCK)

    def along(amount: int) -> list[int]:
        return [amount if other == d else 0 for other in range(rank)]

    padded = b.pad(b.reverse(x, flipped), neutral, along(0), along(blocks * _SCAN_BLOCK - length))
    rows = b.reshape(padded, (*x.shape[:d], blocks, _SCAN_BLOCK, *x.shape[d + 1 :]))
    within = _running_total(b, kind, rows, neutral, d + 1)
    ends = b.slice_along(within, d + 1, _SCAN_BLOCK - 1, _SCAN_BLOCK)
    ends = b.reshape(ends, (*x.shape[:d], blocks, *x.shape[d + 1 :]))
    before = _running_total(b, kind, b.pad(ends, neutral, along(1), along(-1)), op.operands[1], d)
    spread = b.broadcast(before, rows.shape, [n for n in range(rank + 1) if n != d + 1])
    totals = b.reshape(b.binary(kind, spread, within), padded.shape)
    return b.reverse(b.slice_along(totals, d, 0, length), flipped)


def _running_total(b: TensorBuilder, kind: OpDef, x: Value, start: Value, dimension: int) -> Value:
    ones, body = (1,) * x.tensor.rank, b.combiner(kind, x.tensor.element)
    window = tuple([extent if d == dimension else 1 for d, extent in enumerate(x.shape)])
    attributes = {
        "window_dimensions": window,
        "padding": tuple([(extent - 1, 0) for extent in window]),
        **dict.fromkeys(("window_strides", "base_dilations", "window_dilations"), ones),
    }
    return b.create(hlo.REDUCE_WINDOW, [x, start], attributes, [body])[0]


_LIBRARY_RULES: Rules[TensorBuilder] = {
    hlo.CUSTOM_CALL: [factorisations.lapack_call],
    hlo.CHOLESKY: [factorisations.cholesky_or_solve],
    hlo.TRIANGULAR_SOLVE: [factorisations.cholesky_or_solve],
    hlo.SORT: [sorting.sort],
    chlo.TOP_K: [sorting.top_k],
}
