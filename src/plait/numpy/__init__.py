"""NumPy's functions and the Python Array API, on arrays that are lazy.

Operations are recorded, and fused into compiled kernels when a value is needed.
"""

from ml_dtypes import bfloat16
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    complexfloating,
    dtype,
    e,
    errstate,
    float16,
    float32,
    float64,
    floating,
    inexact,
    inf,
    int8,
    int16,
    int32,
    int64,
    integer,
    intp,
    nan,
    newaxis,
    number,
    pi,
    signedinteger,
    uint8,
    uint16,
    uint32,
    uint64,
    unsignedinteger,
)

from plait.numpy import fft, linalg
from plait.numpy.arguments import broadcast_shapes
from plait.numpy.arithmetic import (
    abs,
    add,
    bitwise_and,
    bitwise_count,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    divide,
    divmod,
    fabs,
    floor,
    floor_divide,
    fmax,
    fmin,
    fmod,
    heaviside,
    imag,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    rint,
    round,
    sign,
    square,
    subtract,
    trunc,
)
from plait.numpy.arrays import Array
from plait.numpy.comparisons import (
    allclose,
    array_equal,
    equal,
    greater,
    greater_equal,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nan_to_num,
    not_equal,
    select,
    signbit,
    where,
)
from plait.numpy.contractions import einsum
from plait.numpy.conversion import array, asarray, from_dlpack
from plait.numpy.creation import (
    arange,
    astype,
    copy,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    identity,
    indices,
    linspace,
    logspace,
    meshgrid,
    ones,
    ones_like,
    tri,
    tril,
    triu,
    zeros,
    zeros_like,
)
from plait.numpy.data_types import (
    can_cast,
    finfo,
    iinfo,
    isdtype,
    issubdtype,
    promote_types,
    result_type,
)
from plait.numpy.indexing import (
    delete,
    diag,
    diagonal,
    fill_diagonal,
    ix_,
    repeat,
    take,
    take_along_axis,
    unravel_index,
)
from plait.numpy.inspection import __array_namespace_info__
from plait.numpy.padding import pad
from plait.numpy.products import (
    cross,
    dot,
    inner,
    kron,
    matmul,
    outer,
    tensordot,
    trace,
    vdot,
    vecdot,
)
from plait.numpy.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    max,
    mean,
    min,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
    prod,
    ptp,
    std,
    sum,
    var,
)
from plait.numpy.sets import (
    argwhere,
    flatnonzero,
    isin,
    nonzero,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from plait.numpy.shapes import (
    append,
    array_split,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_arrays,
    broadcast_to,
    column_stack,
    concat,
    dstack,
    expand_dims,
    flip,
    fliplr,
    flipud,
    hsplit,
    hstack,
    matrix_transpose,
    moveaxis,
    ndim,
    permute_dims,
    ravel,
    reshape,
    roll,
    rot90,
    shape,
    size,
    split,
    squeeze,
    stack,
    swapaxes,
    tile,
    transpose,
    unstack,
    vsplit,
    vstack,
)
from plait.numpy.signals import convolve, correlate, gradient, interp, polyval, trapezoid
from plait.numpy.sorting import argsort, digitize, searchsorted, sort, top_k
from plait.numpy.statistics import (
    average,
    bincount,
    corrcoef,
    cov,
    histogram,
    median,
    percentile,
    quantile,
)
from plait.numpy.transcendental import (
    acos,
    acosh,
    angle,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    rad2deg,
    sin,
    sinc,
    sinh,
    sqrt,
    tan,
    tanh,
)

__array_api_version__ = "2025.12"

# NumPy's other names for the same things.
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
around = round
ascontiguousarray = asarray
concatenate = concat
conjugate = conj
degrees = rad2deg
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
ndarray = Array
power = pow
radians = deg2rad
right_shift = bitwise_right_shift
true_divide = divide

__all__ = [
    "Array", "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos",
    "acosh", "add", "all", "allclose", "amax", "amin", "angle", "any", "append", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort",
    "argwhere", "around", "array", "array_equal", "array_split", "asarray", "ascontiguousarray",
    "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d",
    "average", "bfloat16", "bincount", "bitwise_and", "bitwise_count", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "bool_",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "can_cast", "cbrt", "ceil", "clip",
    "column_stack", "complex64", "complex128", "complexfloating", "concat", "concatenate", "conj",
    "conjugate", "convolve", "copy", "copysign", "corrcoef", "correlate", "cos", "cosh",
    "count_nonzero", "cov", "cross", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "deg2rad", "degrees", "delete", "diag", "diagonal", "diff", "digitize", "divide", "divmod",
    "dot", "dstack", "dtype", "e", "einsum", "empty", "empty_like", "equal", "errstate", "exp",
    "exp2", "expand_dims", "expm1", "eye", "fabs", "fft", "fill_diagonal", "finfo", "flatnonzero",
    "flip", "fliplr", "flipud", "float16", "float32", "float64", "floating", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "from_dlpack", "full", "full_like", "gradient",
    "greater", "greater_equal", "heaviside", "histogram", "hsplit", "hstack", "hypot", "identity",
    "iinfo", "imag", "indices", "inexact", "inf", "inner", "int8", "int16", "int32", "int64",
    "integer", "interp", "intp", "invert", "isclose", "isdtype", "isfinite", "isin", "isinf",
    "isnan", "isneginf", "isposinf", "issubdtype", "ix_", "kron", "left_shift", "less",
    "less_equal", "linalg", "linspace", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logspace", "matmul", "matrix_transpose", "max",
    "maximum", "mean", "median", "meshgrid", "min", "minimum", "mod", "moveaxis", "multiply", "nan",
    "nan_to_num", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "ndarray",
    "ndim", "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number", "ones",
    "ones_like", "outer", "pad", "percentile", "permute_dims", "pi", "polyval", "positive", "pow",
    "power", "prod", "promote_types", "ptp", "quantile", "rad2deg", "radians", "ravel", "real",
    "reciprocal", "remainder", "repeat", "reshape", "result_type", "right_shift", "rint", "roll",
    "rot90", "round", "searchsorted", "select", "shape", "sign", "signbit", "signedinteger", "sin",
    "sinc", "sinh", "size", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "top_k", "trace", "transpose", "trapezoid", "tri", "tril", "triu", "true_divide", "trunc",
    "uint8", "uint16", "uint32", "uint64", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unravel_index", "unsignedinteger", "unstack", "var", "vdot",
    "vecdot", "vsplit", "vstack", "where", "zeros", "zeros_like",
]  # fmt: skip
