"""Rewrites composite ops as the simpler ones that kernels, derivatives and sharding know.

`EXPANSIONS` leads from each op to its rule. Those in `aliases` are the shortest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError
from plait.ir import Module, Op, OpDef, Region, Value
from plait.opt.expand import aliases, batch_norm, bitcasts, pooling, products, random, regions
from plait.opt.rewrite import Rule, rewrite

__all__ = ["EXPANSIONS", "expand", "expand_composites"]

EXPANSIONS: Mapping[OpDef, Rule[TensorBuilder]] = {
    hlo.BATCH_NORM_GRAD: batch_norm.gradient,
    hlo.BATCH_NORM_INFERENCE: batch_norm.inference,
    hlo.BATCH_NORM_TRAINING: batch_norm.training,
    hlo.BITCAST_CONVERT: bitcasts.change_of_width,
    hlo.BROADCAST: aliases.broadcast,
    hlo.COMPOSITE: aliases.composite,
    hlo.DOT: products.dot,
    hlo.EINSUM: products.einsum,
    hlo.GET_DIMENSION_SIZE: aliases.get_dimension_size,
    hlo.MAP: regions.map_,
    hlo.RNG: random.rng,
    hlo.RNG_BIT_GENERATOR: random.rng_bit_generator,
    hlo.SELECT_AND_SCATTER: pooling.select_and_scatter,
    hlo.TORCH_INDEX_SELECT: aliases.torch_index_select,
    hlo.UNARY_EINSUM: products.einsum,
    chlo.CONSTANT: aliases.constant,
    chlo.CONSTANT_LIKE: aliases.constant_like,
    chlo.RAGGED_DOT: products.ragged_dot,
    chlo.SCAN: regions.scan,
    **dict.fromkeys(chlo.PLAIN_OPS, aliases.broadcasting_op),
}


def expand(b: TensorBuilder, op: Op) -> Sequence[Value] | None:
    """Build what one op stands for from its operands. Gives None if it has no simpler form."""
    is_static = all(value.type.is_static for value in (*op.operands, *op.results))
    if op.kind not in EXPANSIONS or not is_static:
        return None
    try:
        results = EXPANSIONS[op.kind](b, op)
    except PlaitError as error:
        raise error.at(op.location) from None
    return (results,) if isinstance(results, Value) else results


def expand_composites(module: Module) -> Module:
    """Rewrite composite and legacy ops, such as batch norms and `map`, as simpler ones.

    It leaves none of `EXPANSIONS` except for bit casts within one width, an `rng` that draws a
    seed, and ops whose shapes are still dynamic. A `composite` becomes a call.

    >>> from plait import parse
    >>> from plait.report.examples import show_pass
    >>> module = parse('''func.func @main(%x: tensor<f32>) -> tensor<3xf32> {
    ...   %0 = stablehlo.broadcast %x, sizes = [3] : (tensor<f32>) -> tensor<3xf32>
    ...   return %0 : tensor<3xf32>
    ... }''')
    >>> show_pass("expand-composites", module)
    before:
      func.func @main(%x: tensor<f32>) -> tensor<3xf32> {
        %0 = stablehlo.broadcast %x, sizes = [3] : (tensor<f32>) -> tensor<3xf32>
        return %0 : tensor<3xf32>
      }
    after:
      func.func @main(%x: tensor<f32>) -> tensor<3xf32> {
        %0 = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<3xf32>
        return %0 : tensor<3xf32>
      }
    """
    return module.map_bodies(_expand_all)


def _expand_all(body: Region) -> Region:
    if not any(op.kind in EXPANSIONS for op in body.walk()):
        return body
    return rewrite(body, TensorBuilder, dict.fromkeys(EXPANSIONS, (expand,)), rounds=1)
