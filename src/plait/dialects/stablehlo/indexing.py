"""Type rules of gather and scatter.

The two mirror each other: both pair each index vector with a window of the operand. They give
the same roles different names, so `Indexing` reads either op's attributes under one set of names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from plait.dialects.stablehlo.constraints import (
    Shape,
    accumulated_elements,
    agree,
    check,
    check_dimension,
    check_dimensions,
    check_index_vector,
    check_indices,
    check_lengths,
    check_same_element,
    common_shape,
    fits,
    without,
)
from plait.ir import DYNAMIC, Attributes, Signature, TensorType
from plait.ir.types import shapes_agree

GATHER_NAMES = (
    "offset_dims",
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
    "start_index_map",
)
SCATTER_NAMES = (
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
)


class Indexing(NamedTuple):
    window: Shape  # The dimensions of the result, or of the updates, that run along the window.
    collapsed: Shape  # The operand's dimensions along which the window has one element.
    operand_batching: Shape  # The operand's dimensions that are paired with `index_batching`.
    index_batching: Shape
    index_map: Shape  # The operand's dimension for each entry of an index vector.
    vector_dimension: int  # Of the indices. One past their last means vectors of one entry.

    @staticmethod
    def of(attributes: Attributes, names: Sequence[str]) -> Indexing:
        dimensions = [attributes.get(name, ()) for name in names]
        return Indexing._make([*dimensions, attributes["index_vector_dim"]])

    def window_shape(self, sizes: Shape) -> Shape:
        """Of a size for each of the operand's dimensions, those that `window` runs along."""
        return without(sizes, self.collapsed + self.operand_batching)

    def batch_shape(self, index_shape: Shape) -> Shape:
        return without(index_shape, [self.vector_dimension])


def _checked(op: Signature, names: Sequence[str], x: TensorType, indices: TensorType) -> Indexing:
    indexing = Indexing.of(op.attributes, names)
    window, collapsed, batching, index_batching, index_map, vector = indexing
    check_indices("the indices", indices)
    check_dimension("index_vector_dim", vector, indices.rank + 1)
    for name, dimensions in zip(names, (window, collapsed, batching), strict=False):
        check(list(dimensions) == sorted(dimensions), "{} {} must be sorted", name, dimensions)
    check_dimensions(names[0], window, len(indexing.batch_shape(indices.shape)) + len(window))
    check_dimensions("the collapsed and batching dimensions", collapsed + batching, x.rank)
    check_dimensions("the indexed and batching dimensions", index_map + batching, x.rank)
    check_dimensions(names[3], index_batching, indices.rank)
    check(
        len(window) + len(collapsed) + len(batching) == x.rank,
        "{}, {} and {} must together have one entry for each dimension of {}",
        *(*names[:3], x),
    )
    entries = indices.shape[vector] if vector < indices.rank else 1
    check(agree(entries, len(index_map)), "{} must have {} entries", names[4], entries)
    check(vector not in index_batching, "index_vector_dim must not be in {}", names[3])
    check(
        shapes_agree(
            tuple([x.shape[d] for d in batching]), tuple([indices.shape[d] for d in index_batching])
        ),
        "the batching dimensions {} of {} and {} of {} must have the same sizes",
        *(batching, x, index_batching, indices),
    )
    return indexing


def gather(op: Signature, x: TensorType, indices: TensorType) -> TensorType:
    indexing, sizes = _checked(op, GATHER_NAMES, x, indices), op.attributes["slice_sizes"]
    check_lengths(op, ["slice_sizes"], x.rank)
    check(all(map(fits, sizes, x.shape)), "slice_sizes {} do not fit {}", sizes, x)
    for d in indexing.collapsed + indexing.operand_batching:
        check(sizes[d] <= 1, "slice_sizes {} must be at most 1 in dimension {}", sizes, d)
    return _gathered(indexing, x, indices, sizes)


def dynamic_gather(
    op: Signature, x: TensorType, indices: TensorType, sizes: TensorType
) -> TensorType:
    check_index_vector("slice_sizes", sizes, x.rank)
    return _gathered(_checked(op, GATHER_NAMES, x, indices), x, indices, (DYNAMIC,) * x.rank)


def _gathered(indexing: Indexing, x: TensorType, indices: TensorType, sizes: Shape) -> TensorType:
    shape = list(indexing.batch_shape(indices.shape))
    for d, size in zip(indexing.window, indexing.window_shape(sizes), strict=True):
        shape.insert(d, size)
    return x.with_shape(shape)


def scatter(op: Signature, *operands: TensorType) -> list[TensorType]:
    count = len(operands) // 2
    check(len(operands) % 2, "it takes some inputs, the indices, and an update for each input")
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    x = inputs[0].with_shape(common_shape(inputs, "the inputs"))
    update = updates[0].with_shape(common_shape(updates, "the updates"))
    for pair in zip(inputs, updates, strict=True):
        check_same_element(*pair)
    _check_update(_checked(op, SCATTER_NAMES, x, indices), x, indices, update)
    elements = accumulated_elements("the update computation", op.regions[0], inputs)
    return [x.with_element(element) for element in elements]


def _check_update(
    indexing: Indexing, x: TensorType, indices: TensorType, update: TensorType
) -> None:
    batch = indexing.batch_shape(indices.shape)
    rank = len(batch) + len(indexing.window)
    check(update.rank == rank, "the updates must have rank {}, not type {}", rank, update)
    is_matched = shapes_agree(without(update.shape, indexing.window), batch)
    check(is_matched, "the updates, a {}, do not match the indices, a {}", update, indices)
    window = [max(update.shape[d], 0) for d in indexing.window]
    is_inside = all(map(fits, window, indexing.window_shape(x.shape)))
    check(is_inside, "the update window {} does not fit {}", window, x)


def torch_index_select(op: Signature, x: TensorType, index: TensorType) -> TensorType:
    dimension, batch = op.attributes["dim"], op.attributes["batch_dims"]
    check_indices("the index", index)
    check_dimension("dim", dimension, x.rank)
    check_dimension("batch_dims", batch, min(dimension, index.rank) + 1)
    is_matched = shapes_agree(x.shape[:batch], index.shape[:batch])
    check(is_matched, "{} and {} must share their first {} dimensions", x, index, batch)
    return x.with_shape(x.shape[:dimension] + index.shape[batch:] + x.shape[dimension + 1 :])
