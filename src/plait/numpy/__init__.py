"""NumPy's functions and the Python Array API, on arrays that are lazy.

Operations are recorded, and fused into compiled kernels when a value is needed.

To read the package, start at `arrays`. `binding` applies IR to arrays, `ufuncs` adds promotion and
broadcasting, and `views` aliasing. The other modules are NumPy's functions, written with those.
Last, `operators` and `methods` make those functions the array's own.
"""

import sys as _sys
import typing as _typing

import lazy_loader as _lazy_loader
from ml_dtypes import bfloat16
from numpy import (
    bool,
    bool_,
    complex64,
    complex128,
    complexfloating,
    double,
    dtype,
    e,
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
    int_,
    integer,
    intp,
    iscomplexobj,
    isscalar,
    nan,
    ndindex,
    newaxis,
    number,
    pi,
    printoptions,
    s_,
    set_printoptions,
    signedinteger,
    uint8,
    uint16,
    uint32,
    uint64,
    unsignedinteger,
)

from plait.numpy import eager, exports, fft, linalg, shuffles  # noqa: F401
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
    nonzero,
    not_equal,
    select,
    signbit,
    where,
)
from plait.numpy.contractions import einsum
from plait.numpy.conversion import array, asarray, astype, from_dlpack, stack
from plait.numpy.creation import (
    arange,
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
    tril_indices,
    triu,
    triu_indices,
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
from plait.numpy.eager import (
    apply_along_axis,
    bartlett,
    blackman,
    block,
    compress,
    diag_indices,
    fromiter,
    gcd,
    genfromtxt,
    geomspace,
    hamming,
    hanning,
    histogram2d,
    histogramdd,
    kaiser,
    lcm,
    load,
    loadtxt,
    modf,
    nanmedian,
    nanpercentile,
    nanquantile,
    packbits,
    polyder,
    polyfit,
    polyint,
    ravel_multi_index,
    resize,
    roots,
    save,
    savetxt,
    savez,
    trim_zeros,
    unpackbits,
    unwrap,
    vander,
)
from plait.numpy.float_errors import errstate, seterr
from plait.numpy.grids import c_, fromfunction, mgrid, ogrid, r_
from plait.numpy.indexing import (
    choose,
    copyto,
    delete,
    diag,
    diagonal,
    fill_diagonal,
    insert,
    ix_,
    put,
    put_along_axis,
    repeat,
    take,
    take_along_axis,
    unravel_index,
)
from plait.numpy.inspection import __array_namespace_info__
from plait.numpy.methods import attach_methods as _attach_methods
from plait.numpy.nan_reductions import (
    nanargmax,
    nanargmin,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from plait.numpy.operators import attach_operators as _attach_operators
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
    prod,
    ptp,
    std,
    sum,
    var,
)
from plait.numpy.sets import (
    argwhere,
    flatnonzero,
    intersect1d,
    isin,
    setdiff1d,
    union1d,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from plait.numpy.shapes import (
    append,
    array_split,
    ascontiguousarray,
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
    swapaxes,
    tile,
    transpose,
    unstack,
    vsplit,
    vstack,
)
from plait.numpy.signals import convolve, correlate, gradient, interp, polyval, trapezoid
from plait.numpy.sorting import (
    argpartition,
    argsort,
    digitize,
    lexsort,
    partition,
    searchsorted,
    sort,
    top_k,
)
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
from plait.numpy.ufunc_methods import attach_ufunc_methods as _attach_ufunc_methods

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
asanyarray = asarray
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

if _typing.TYPE_CHECKING:
    from plait.numpy import random
else:  # NumPy's own `random` is slow to import.
    __getattr__ = _lazy_loader.attach(__name__, ["random"])[0]

__all__ = [
    "Array", "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos",
    "acosh", "add", "all", "allclose", "amax", "amin", "angle", "any", "append", "apply_along_axis",
    "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax",
    "argmin", "argpartition", "argsort", "argwhere", "around", "array", "array_equal",
    "array_split", "asanyarray", "asarray", "ascontiguousarray", "asin", "asinh", "astype", "atan",
    "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average", "bartlett", "bfloat16",
    "bincount", "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "block", "bool", "bool_",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "c_", "can_cast", "cbrt", "ceil",
    "choose", "clip", "column_stack", "complex64", "complex128", "complexfloating", "compress",
    "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign", "copyto",
    "corrcoef", "correlate", "cos", "cosh", "count_nonzero", "cov", "cross", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "deg2rad", "degrees", "delete", "diag", "diag_indices",
    "diagonal", "diff", "digitize", "divide", "divmod", "dot", "double", "dstack", "dtype", "e",
    "einsum", "empty", "empty_like", "equal", "errstate", "exp", "exp2", "expand_dims", "expm1",
    "eye", "fabs", "fft", "fill_diagonal", "finfo", "flatnonzero", "flip", "fliplr", "flipud",
    "float16", "float32", "float64", "floating", "floor", "floor_divide", "fmax", "fmin", "fmod",
    "from_dlpack", "fromfunction", "fromiter", "full", "full_like", "gcd", "genfromtxt",
    "geomspace", "gradient", "greater", "greater_equal", "hamming", "hanning", "heaviside",
    "histogram", "histogram2d", "histogramdd", "hsplit", "hstack", "hypot", "identity", "iinfo",
    "imag", "indices", "inexact", "inf", "inner", "insert", "int8", "int16", "int32", "int64",
    "int_", "integer", "interp", "intersect1d", "intp", "invert", "isclose", "iscomplexobj",
    "isdtype", "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isscalar",
    "issubdtype", "ix_", "kaiser", "kron", "lcm", "left_shift", "less", "less_equal", "lexsort",
    "linalg", "linspace", "load", "loadtxt", "log", "log1p", "log2", "log10", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logspace", "matmul",
    "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid", "mgrid", "min", "minimum",
    "mod", "modf", "moveaxis", "multiply", "nan", "nan_to_num", "nanargmax", "nanargmin", "nanmax",
    "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum",
    "nanvar", "ndarray", "ndim", "ndindex", "negative", "newaxis", "nextafter", "nonzero",
    "not_equal", "number", "ogrid", "ones", "ones_like", "outer", "packbits", "pad", "partition",
    "percentile", "permute_dims", "pi", "polyder", "polyfit", "polyint", "polyval", "positive",
    "pow", "power", "printoptions", "prod", "promote_types", "ptp", "put", "put_along_axis",
    "quantile", "r_", "rad2deg", "radians", "random", "ravel", "ravel_multi_index", "real",
    "reciprocal", "remainder", "repeat", "reshape", "resize", "result_type", "right_shift", "rint",
    "roll", "roots", "rot90", "round", "s_", "save", "savetxt", "savez", "searchsorted", "select",
    "set_printoptions", "setdiff1d", "seterr", "shape", "sign", "signbit", "signedinteger", "sin",
    "sinc", "sinh", "size", "sort", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile",
    "top_k", "trace", "transpose", "trapezoid", "tri", "tril", "tril_indices", "trim_zeros", "triu",
    "triu_indices", "true_divide", "trunc", "uint8", "uint16", "uint32", "uint64", "union1d",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unpackbits",
    "unravel_index", "unsignedinteger", "unstack", "unwrap", "vander", "var", "vdot", "vecdot",
    "vsplit", "vstack", "where", "zeros", "zeros_like",
]  # fmt: skip

eager.defer_labelled(globals())
_attach_ufunc_methods(_sys.modules[__name__])
_attach_operators(_sys.modules[__name__])
_attach_methods(_sys.modules[__name__])
