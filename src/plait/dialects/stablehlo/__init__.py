"""The StableHLO dialect: one row for each op, with its type rule, attributes and traits.

A row gives the op's name, its rule, how many operands it takes, its attributes and its traits.
Attributes go by the names in the specification's tables of inputs.

Two things qualify the traits. The condition of `SELECT` and the bounds of `CLAMP` may have rank 0
although the ops are elementwise. Regrouping an associative op changes how floats are rounded.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from plait.dialects.stablehlo import (
    collectives,
    control,
    elementwise,
    indexing,
    linear_algebra,
    reductions,
    shapes,
)
from plait.dialects.stablehlo.elementwise import (
    ANY,
    COMPARISON,
    INEXACT,
    INTEGER,
    LOGICAL,
    NUMERIC,
    real_valued,
    uniform,
)
from plait.dialects.stablehlo.schema import (
    DENSE,
    FLAG,
    FLAGS,
    FLOAT,
    GROUPS,
    INT,
    INTS,
    PAIRS,
    STRING,
    SYMBOL,
    SYMBOLS,
    Form,
    Rule,
    at_least,
    define,
    one_of,
    optional,
)
from plait.ir import ElementType, Kind, OpDef, Region, Trait


def _op(
    name: str,
    rule: Rule,
    operands: int | range,
    attributes: dict[str, Form] | None = None,
    *traits: Trait,
    regions: int | range = 0,
    tensors_only: bool = True,
) -> OpDef:
    name = f"stablehlo.{name}"
    return define(
        name, rule, operands, attributes, *traits, regions=regions, tensors_only=tensors_only
    )


def _each(name: str, rule: Rule, operands: int, **attributes: Form) -> OpDef:
    return _op(name, rule, operands, attributes, Trait.ELEMENTWISE)


def _unary(name: str, kinds: tuple[Kind, ...]) -> OpDef:
    return _each(name, uniform(kinds), 1)


def _binary(name: str, kinds: tuple[Kind, ...]) -> OpDef:
    return _each(name, uniform(kinds), 2)


def _combining(name: str, kinds: tuple[Kind, ...]) -> OpDef:
    return _op(name, uniform(kinds), 2, {}, Trait.ELEMENTWISE, Trait.COMMUTATIVE, Trait.ASSOCIATIVE)


def _view(name: str, rule: Rule, operands: int | range, **attributes: Form) -> OpDef:
    return _op(name, rule, operands, attributes, Trait.VIEW)


def _structural(
    name: str, rule: Rule, operands: int | range, regions: int | range = 0, /, **attributes: Form
) -> OpDef:
    """An op whose operands may be tuples and tokens too."""
    return _op(name, rule, operands, attributes, regions=regions, tensors_only=False)


def _collective(
    name: str, rule: Rule, operands: int | range, regions: int = 0, **attributes: Form
) -> OpDef:
    channel = {"channel_id": optional(INT), "use_global_device_ids": optional(FLAG)}
    return _op(name, rule, operands, attributes | channel, Trait.EFFECT, regions=regions)


def _lists(names: tuple[str, ...]) -> dict[str, Form]:
    return dict.fromkeys(names, INTS)


# Elementwise ops.

ADD = _combining("add", ANY)
MULTIPLY = _combining("multiply", ANY)
MAXIMUM = _combining("maximum", ANY)
MINIMUM = _combining("minimum", ANY)
AND = _combining("and", LOGICAL)
OR = _combining("or", LOGICAL)
XOR = _combining("xor", LOGICAL)

SUBTRACT = _binary("subtract", NUMERIC)
DIVIDE = _binary("divide", NUMERIC)
REMAINDER = _binary("remainder", NUMERIC)
POWER = _binary("power", NUMERIC)
ATAN2 = _binary("atan2", INEXACT)
SHIFT_LEFT = _binary("shift_left", INTEGER)
SHIFT_RIGHT_ARITHMETIC = _binary("shift_right_arithmetic", INTEGER)
SHIFT_RIGHT_LOGICAL = _binary("shift_right_logical", INTEGER)

NEGATE = _unary("negate", NUMERIC)
SIGN = _unary("sign", elementwise.SIGNED)
NOT = _unary("not", LOGICAL)
POPCNT = _unary("popcnt", INTEGER)
COUNT_LEADING_ZEROS = _unary("count_leading_zeros", INTEGER)
CEIL = _unary("ceil", elementwise.REAL)
FLOOR = _unary("floor", elementwise.REAL)
ROUND_NEAREST_AFZ = _unary("round_nearest_afz", elementwise.REAL)
ROUND_NEAREST_EVEN = _unary("round_nearest_even", elementwise.REAL)
SQRT = _unary("sqrt", INEXACT)
RSQRT = _unary("rsqrt", INEXACT)
CBRT = _unary("cbrt", INEXACT)
EXPONENTIAL = _unary("exponential", INEXACT)
EXPONENTIAL_MINUS_ONE = _unary("exponential_minus_one", INEXACT)
LOG = _unary("log", INEXACT)
LOG_PLUS_ONE = _unary("log_plus_one", INEXACT)
LOGISTIC = _unary("logistic", INEXACT)
SINE = _unary("sine", INEXACT)
COSINE = _unary("cosine", INEXACT)
TAN = _unary("tan", INEXACT)
TANH = _unary("tanh", INEXACT)

ABS = _each("abs", real_valued(elementwise.SIGNED), 1)
REAL = _each("real", real_valued(INEXACT), 1)
IMAG = _each("imag", real_valued(INEXACT), 1)
COMPLEX = _each("complex", elementwise.complex_, 2)
IS_FINITE = _each("is_finite", elementwise.float_test, 1)
COMPARE = _each("compare", elementwise.compare, 2, **COMPARISON)
SELECT = _each("select", elementwise.select, 3)
CLAMP = _each("clamp", elementwise.clamp, 3)
CONVERT = _each("convert", elementwise.convert, 1)
REDUCE_PRECISION = _each(
    "reduce_precision", elementwise.reduce_precision, 1, exponent_bits=INT, mantissa_bits=INT
)
# Not elementwise, since a change of width adds or removes a dimension.
BITCAST_CONVERT = _op("bitcast_convert", elementwise.bitcast_convert, 1)
MAP = _op("map", elementwise.map_, at_least(1), {"dimensions": INTS}, regions=1)

# Tensors from nothing, and views.

CONSTANT = _op("constant", shapes.constant, 0, {"value": DENSE}, Trait.CONSTANT)
IOTA = _op("iota", shapes.iota, 0, {"iota_dimension": INT})
RESHAPE = _view("reshape", shapes.reshape, 1)
BROADCAST = _view("broadcast", shapes.broadcast, 1, broadcast_sizes=INTS)
BROADCAST_IN_DIM = _view("broadcast_in_dim", shapes.broadcast_in_dim, 1, broadcast_dimensions=INTS)
TRANSPOSE = _view("transpose", shapes.transpose, 1, permutation=INTS)
REVERSE = _view("reverse", shapes.reverse, 1, dimensions=INTS)
SLICE = _view("slice", shapes.slice_, 1, **_lists(shapes.SLICE_BOUNDS))
PAD = _view("pad", shapes.pad, 2, **_lists(shapes.PADDINGS))
CONCATENATE = _view("concatenate", shapes.concatenate, at_least(1), dimension=INT)

# Indexing by values.

_INDEXED = {"index_vector_dim": INT, "indices_are_sorted": optional(FLAG)}
_GATHER = _lists(indexing.GATHER_NAMES) | _INDEXED
_SCATTER = _lists(indexing.SCATTER_NAMES) | _INDEXED | {"unique_indices": optional(FLAG)}

DYNAMIC_SLICE = _op("dynamic_slice", shapes.dynamic_slice, at_least(1), {"slice_sizes": INTS})
DYNAMIC_UPDATE_SLICE = _op("dynamic_update_slice", shapes.dynamic_update_slice, at_least(2))
GATHER = _op("gather", indexing.gather, 2, _GATHER | {"slice_sizes": INTS})
SCATTER = _op("scatter", indexing.scatter, at_least(3), _SCATTER, regions=1)
TORCH_INDEX_SELECT = _op(
    "torch_index_select", indexing.torch_index_select, 2, {"dim": INT, "batch_dims": INT}
)

# Reductions and sorting.

_WINDOW = _lists(reductions.WINDOW) | {"padding": PAIRS}
_DILATED = _WINDOW | _lists(reductions.DILATIONS)
_NORM = {"epsilon": FLOAT, "feature_index": INT}
_ORDER = {"dimension": INT, "is_stable": optional(FLAG)}

REDUCE = _op("reduce", reductions.reduce, at_least(2), {"dimensions": INTS}, regions=1)
REDUCE_WINDOW = _op("reduce_window", reductions.reduce_window, at_least(2), _DILATED, regions=1)
SELECT_AND_SCATTER = _op("select_and_scatter", reductions.select_and_scatter, 3, _WINDOW, regions=2)
SORT = _op("sort", reductions.sort, at_least(1), _ORDER, regions=1)
BATCH_NORM_INFERENCE = _op("batch_norm_inference", reductions.batch_norm_inference, 5, _NORM)
BATCH_NORM_TRAINING = _op("batch_norm_training", reductions.batch_norm_training, 3, _NORM)
BATCH_NORM_GRAD = _op("batch_norm_grad", reductions.batch_norm_grad, 5, _NORM)

# Linear algebra.

_CONVOLUTION = {
    **{
        name: form
        for names in linear_algebra.LAYOUTS.values()
        for name, form in zip(names, (INT, INT, INTS), strict=True)
    },
    **_lists(linear_algebra.CONVOLUTION_STEPS),
    "window_reversal": FLAGS,
    "feature_group_count": INT,
    "batch_group_count": INT,
}
_SOLVE = {
    "left_side": FLAG,
    "lower": FLAG,
    "unit_diagonal": FLAG,
    "transpose_a": one_of("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
}
_FFT = {"fft_type": one_of("FFT", "IFFT", "RFFT", "IRFFT"), "fft_length": INTS}

DOT = _op("dot", linear_algebra.dot, 2)
DOT_GENERAL = _op(
    "dot_general", linear_algebra.dot_general, 2, _lists(linear_algebra.DOT_DIMENSIONS)
)
EINSUM = _op("einsum", linear_algebra.einsum, 2, {"einsum_config": STRING})
UNARY_EINSUM = _op("unary_einsum", linear_algebra.einsum, 1, {"einsum_config": STRING})
CONVOLUTION = _op("convolution", linear_algebra.convolution, 2, _CONVOLUTION | {"padding": PAIRS})
CHOLESKY = _op("cholesky", linear_algebra.cholesky, 1, {"lower": FLAG})
TRIANGULAR_SOLVE = _op("triangular_solve", linear_algebra.triangular_solve, 2, _SOLVE)
FFT = _op("fft", linear_algebra.fft, 1, _FFT)

# Ops whose results' shapes depend on values.

_EXPANSION = {
    "broadcast_dimensions": INTS,
    "known_expanding_dimensions": optional(INTS),
    "known_nonexpanding_dimensions": optional(INTS),
}

GET_DIMENSION_SIZE = _op("get_dimension_size", shapes.get_dimension_size, 1, {"dimension": INT})
SET_DIMENSION_SIZE = _op("set_dimension_size", shapes.set_dimension_size, 2, {"dimension": INT})
DYNAMIC_IOTA = _op("dynamic_iota", shapes.dynamic_iota, 1, {"iota_dimension": INT})
DYNAMIC_RESHAPE = _op("dynamic_reshape", shapes.dynamic_reshape, 2)
DYNAMIC_BROADCAST_IN_DIM = _op(
    "dynamic_broadcast_in_dim", shapes.dynamic_broadcast_in_dim, 2, _EXPANSION
)
REAL_DYNAMIC_SLICE = _op("real_dynamic_slice", shapes.real_dynamic_slice, 4)
DYNAMIC_PAD = _op("dynamic_pad", shapes.dynamic_pad, 5)
DYNAMIC_GATHER = _op("dynamic_gather", indexing.dynamic_gather, 3, _GATHER)
DYNAMIC_CONV = _op("dynamic_conv", linear_algebra.dynamic_conv, 3, _CONVOLUTION)

# Control flow, calls, tuples and tokens.

WHILE = _structural("while", control.while_, at_least(0), 2)
IF = _op("if", control.if_, 1, regions=2)
CASE = _op("case", control.case, 1, regions=at_least(1))
COMPOSITE = _structural(
    "composite", control.call, at_least(0), at_least(0), name=STRING, decomposition=SYMBOL
)
CUSTOM_CALL = _structural(
    "custom_call",
    control.call,
    at_least(0),
    call_target_name=STRING,
    has_side_effect=optional(FLAG),
    called_computations=optional(SYMBOLS),
)
OPTIMIZATION_BARRIER = _structural("optimization_barrier", control.unchanged, at_least(0))
TUPLE = _structural("tuple", control.tuple_, at_least(0))
GET_TUPLE_ELEMENT = _structural("get_tuple_element", control.get_tuple_element, 1, index=INT)
CREATE_TOKEN = _structural("create_token", control.token, 0)
AFTER_ALL = _structural("after_all", control.token, at_least(0))

# Random numbers.

_GENERATOR = {"rng_algorithm": one_of("DEFAULT", "THREE_FRY", "PHILOX")}

RNG = _op("rng", control.rng, 3, {"rng_distribution": one_of("UNIFORM", "NORMAL")}, Trait.EFFECT)
RNG_BIT_GENERATOR = _op("rng_bit_generator", control.rng_bit_generator, 1, _GENERATOR)

# Collectives. The two ids count as effects so that nothing folds them to one device's value.

PARTITION_ID = _op("partition_id", collectives.device_id, 0, {}, Trait.EFFECT)
REPLICA_ID = _op("replica_id", collectives.device_id, 0, {}, Trait.EFFECT)
ALL_GATHER = _collective(
    "all_gather", collectives.all_gather, at_least(1), all_gather_dim=INT, replica_groups=GROUPS
)
ALL_REDUCE = _collective(
    "all_reduce", collectives.all_reduce, at_least(1), regions=1, replica_groups=GROUPS
)
REDUCE_SCATTER = _collective(
    "reduce_scatter",
    collectives.reduce_scatter,
    1,
    regions=1,
    scatter_dimension=INT,
    replica_groups=GROUPS,
)
ALL_TO_ALL = _collective(
    "all_to_all",
    collectives.all_to_all,
    at_least(1),
    split_dimension=INT,
    concat_dimension=INT,
    split_count=INT,
    replica_groups=GROUPS,
)
COLLECTIVE_BROADCAST = _collective(
    "collective_broadcast", collectives.collective_broadcast, at_least(1), replica_groups=GROUPS
)
COLLECTIVE_PERMUTE = _collective(
    "collective_permute", collectives.collective_permute, 1, source_target_pairs=PAIRS
)

# Transfers are read, printed and sharded, but never run.

_CHANNEL = {"channel_id": optional(INT), "is_host_transfer": optional(FLAG)}

SEND = _op("send", control.send, at_least(1), _CHANNEL, Trait.EFFECT, tensors_only=False)
RECV = _op("recv", control.recv, 1, _CHANNEL, Trait.EFFECT, tensors_only=False)

OPS = {kind.name: kind for kind in list(globals().values()) if isinstance(kind, OpDef)}

_HOST = "plait has no host queues; pass the data as arguments and results"
_QUANTISED = "plait has no quantised types; export the model with floats or plain integers"
_ASYNCHRONOUS = "plait has no asynchronous ops; export the program with plain collectives"

# The ops that plait reads but will not run, and why.
UNRUNNABLE = dict.fromkeys([SEND, RECV], "plait has no channels; pass the data as arguments")

# The ops that plait will not read, and why.
REFUSED = {
    "stablehlo.infeed": _HOST,
    "stablehlo.outfeed": _HOST,
    "stablehlo.uniform_quantize": _QUANTISED,
    "stablehlo.uniform_dequantize": _QUANTISED,
    "stablehlo.async_start": _ASYNCHRONOUS,
    "stablehlo.async_done": _ASYNCHRONOUS,
    "stablehlo.collective_reduce": "plait does not reduce to one device; use stablehlo.all_reduce",
    "stablehlo.cross-replica-sum": "it is deprecated; use stablehlo.all_reduce",
}


def identity(kind: OpDef, element: ElementType) -> NDArray[Any]:
    """The value from which a reduction with one of the associative ops starts."""
    if kind in (MAXIMUM, MINIMUM):
        lowest, highest = _extremes(element)
        return np.array(lowest if kind is MAXIMUM else highest, element.dtype)
    number = {ADD: 0, OR: 0, XOR: 0, MULTIPLY: 1, AND: -1}[kind]
    return np.array(number).astype(element.dtype)


def combining_kind(region: Region) -> OpDef | None:
    """The kind of op that a reduction's or a scatter's region is, if it is just one."""
    if len(region.ops) != 1 or region.ops[0].results != region.results:
        return None
    (op,) = region.ops
    is_swapped = Trait.COMMUTATIVE in op.kind.traits and op.operands[::-1] == region.arguments
    return op.kind if op.operands == region.arguments or is_swapped else None


def _extremes(element: ElementType) -> tuple[Any, Any]:
    if element.kind is Kind.BOOL:
        return False, True
    if element.kind is Kind.COMPLEX:
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if element.is_integer:
        limits = ml_dtypes.iinfo(element.dtype)
        return limits.min, limits.max
    if np.isinf(np.array(np.inf, element.dtype)):
        return -np.inf, np.inf
    finite = ml_dtypes.finfo(element.dtype)  # Most 8-bit floats have no infinity.
    return finite.min, finite.max
