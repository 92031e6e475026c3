import re

import numpy as np
import pytest

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError
from plait.interp import evaluate_op
from plait.ir import DYNAMIC, TOKEN, Kind, TensorType, Value
from plait.ir.types import ELEMENTS, F32, F64


def types(text):
    """`2x?xf32 i1` stands for two tensor types."""
    parts = [re.fullmatch(r"((?:[\d?]+x)*)(.+)", word).groups() for word in text.split()]
    shapes = [
        [DYNAMIC if n == "?" else int(n) for n in shape.split("x")[:-1]] for shape, _ in parts
    ]
    return [TensorType(tuple(s), ELEMENTS[e]) for s, (_, e) in zip(shapes, parts, strict=True)]


def infer(kind, operands, attributes, declared=None):
    attributes = dict(attributes)
    regions = attributes.pop("regions", ())
    values = map(Value, types(operands))
    results = TensorBuilder().create(
        kind, values, attributes, regions, declared and types(declared)
    )
    return [result.type for result in results]


def adding(element):
    return {"regions": [TensorBuilder().combiner(hlo.ADD, element)]}


SLICE = {"start_indices": (1,), "limit_indices": (8,), "strides": (3,)}
PAD = {"edge_padding_low": (-4,), "edge_padding_high": (0,), "interior_padding": (1,)}
DOT = {
    "lhs_batching_dimensions": (0,),
    "rhs_batching_dimensions": (1,),
    "lhs_contracting_dimensions": (2,),
    "rhs_contracting_dimensions": (0,),
}
GATHER = {
    "offset_dims": (0,),
    "collapsed_slice_dims": (0,),
    "operand_batching_dims": (),
    "start_indices_batching_dims": (),
    "start_index_map": (0,),
    "index_vector_dim": 1,
    "slice_sizes": (1, 3),
}
PAIRS = {"replica_groups": ((0, 1), (2, 3))}
EXCHANGE = PAIRS | {"split_dimension": 0, "concat_dimension": 1, "split_count": 2}
LESS = {"comparison_direction": "LT"}


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "results"),
    [
        (hlo.ADD, "?x3xf32 2x?xf32", {}, "2x3xf32"),
        (hlo.ABS, "2xcomplex<f64>", {}, "2xf64"),
        (hlo.COMPARE, "2xi1 2xi1", LESS | {"compare_type": "SIGNED"}, "2xi1"),
        (hlo.SELECT, "i1 2xi8 ?xi8", {}, "2xi8"),
        (hlo.CLAMP, "f32 ?xf32 4xf32", {}, "4xf32"),
        (hlo.SLICE, "?xf32", SLICE, "3xf32"),
        (hlo.PAD, "3xf32 f32", PAD, "1xf32"),
        (hlo.PAD, "?xf32 f32", PAD, "?xf32"),
        (hlo.CONCATENATE, "?x2xf32 3x5xf32", {"dimension": 1}, "3x7xf32"),
        (hlo.CONCATENATE, "?xf32 3xf32", {"dimension": 0}, "?xf32"),
        (hlo.DOT_GENERAL, "?x3x4xf32 4x2x5xf32", DOT, "2x3x5xf32"),
        (hlo.GATHER, "9x3xf32 ?x1xi32", GATHER, "3x?xf32"),
        (hlo.REDUCE, "2x3xf32 f32", {"dimensions": (0,)} | adding(F64), "3xf64"),
        (hlo.FFT, "2x9xf32", {"fft_type": "RFFT", "fft_length": (9,)}, "2x5xcomplex<f32>"),
        (hlo.ALL_GATHER, "3xf32", PAIRS | {"all_gather_dim": 0}, "6xf32"),
        (hlo.REDUCE_SCATTER, "6xf32", PAIRS | {"scatter_dimension": 0} | adding(F32), "3xf32"),
        (hlo.ALL_TO_ALL, "4x3xf32", EXCHANGE, "2x6xf32"),
        (chlo.BROADCAST_COMPARE, "?x1x3xf32 4x1xf32", LESS, "?x4x3xi1"),
        (chlo.TOP_K, "2x?xf32", {"k": 3}, "2x3xf32 2x3xi32"),
    ],
)
def test_inferred_types(kind, operands, attributes, results):
    assert infer(kind, operands, attributes) == types(results)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "declared", "message"),
    [
        (hlo.ADD, "f32", {}, None, "it takes 2 operands, not 1"),
        (hlo.ADD, "2xf32 3xf32", {}, None, "one shape, not tensor<2xf32> and tensor<3xf32>"),
        (hlo.ADD, "f32 f64", {}, None, "must have one element type"),
        (hlo.SINE, "i32", {}, None, "needs floating-point or complex elements"),
        (hlo.COMPARE, "f32 f32", {}, None, "needs the attribute comparison_direction"),
        (hlo.COMPARE, "i8 i8", LESS | {"compare_type": "FLOAT"}, None, "compared as FLOAT"),
        (hlo.RESHAPE, "6xf32", {}, None, "its result types must be given"),
        (hlo.RESHAPE, "6xf32", {}, "5xf32", "differ in their number of elements"),
        (hlo.BITCAST_CONVERT, "3xi8", {}, "f32", "must be 4"),
        (hlo.TRANSPOSE, "2x3xf32", {"permutation": (0, 0)}, None, "[0, 0] is not a permutation"),
        (hlo.TRANSPOSE, "2xf32", {"permutation": "0"}, None, "must be a list of integers, not '0'"),
        (hlo.SLICE, "7xf32", SLICE, None, "the slice 1:8 does not fit dimension 0"),
        (hlo.PAD, "2xf32 f32", PAD, None, "a negative size"),
        (hlo.DOT_GENERAL, "2x3x4xf32 5x2x5xf32", DOT, None, "contracting dimensions [2] of"),
        (hlo.GATHER, "9x2xf32 4x1xi32", GATHER, None, "slice_sizes [1, 3] do not fit"),
        (hlo.GATHER, "9x3xf32 4x2xi32", GATHER, None, "start_index_map must have 2 entries"),
        (hlo.REDUCE, "2xf64 f64", {"dimensions": ()} | adding(F32), None, "cannot be promoted"),
        (hlo.REDUCE, "2xf32 f32", {"dimensions": ()}, None, "it takes 1 region, not 0"),
        (hlo.SORT, "2xf32", {"dimension": 0} | adding(F32), None, "and give [tensor<i1>]"),
        (hlo.ALL_TO_ALL, "3x3xf32", EXCHANGE, None, "2 devices do not divide dimension 0"),
        (chlo.BROADCAST_ADD, "2xf32 3xf32", {}, None, "cannot be broadcast together"),
    ],
)
def test_refusals_name_the_cause(kind, operands, attributes, declared, message):
    with pytest.raises(PlaitError, match=f"^{kind.name}: .*{re.escape(message)}"):
        infer(kind, operands, attributes, declared)


def test_arithmetic_refuses_tokens():
    with pytest.raises(PlaitError, match="must be tensors"):
        TensorBuilder().apply(hlo.NEGATE, Value(TOKEN))


def test_every_op_of_jaxlib_is_defined_or_refused():
    from jaxlib.mlir.dialects import chlo as their_chlo
    from jaxlib.mlir.dialects import stablehlo as their_hlo

    classes = [*vars(their_hlo).values(), *vars(their_chlo).values()]
    theirs = {item.OPERATION_NAME for item in classes if hasattr(item, "OPERATION_NAME")}
    ours = {*hlo.OPS, *hlo.REFUSED, *chlo.OPS, *chlo.REFUSED}
    assert theirs - ours == {"stablehlo.return"}  # A region's results stand for it.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("element", ELEMENTS.values(), ids=str)
def test_identities_change_nothing(element):
    x = np.array([1, 1] if element.name == "f8E8M0FNU" else [1, 0, -1]).astype(element.dtype)
    kinds = [hlo.MULTIPLY, hlo.MAXIMUM, hlo.MINIMUM]
    kinds += [] if element.name == "f8E8M0FNU" else [hlo.ADD]  # That type has no zero.
    kinds += [] if element.kind in (Kind.FLOAT, Kind.COMPLEX) else [hlo.AND, hlo.OR, hlo.XOR]
    for kind in kinds:
        value = Value(TensorType(x.shape, element))
        op = TensorBuilder().apply(kind, value, value).op
        (result,) = evaluate_op(op, [x, np.broadcast_to(hlo.identity(kind, element), x.shape)])
        assert result.tolist() == x.tolist(), kind
