"""Data types, and how they combine. They are NumPy's own, and bfloat16."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Spec, spec_of
from plait.ir import Kind
from plait.ir.symbolic import SymbolicFloat, SymbolicInt
from plait.ir.types import ELEMENT_OF_DTYPE

DType = np.dtype[Any]

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

PYTHON_SCALARS: dict[type, Spec] = {
    kind: spec_of((), np.dtype(kind), True) for kind in (bool, int, float, complex)
}
PYTHON_SCALARS |= {SymbolicInt: PYTHON_SCALARS[int], SymbolicFloat: PYTHON_SCALARS[float]}

_RANKS = {Kind.BOOL: 0, Kind.SIGNED: 1, Kind.UNSIGNED: 1, Kind.FLOAT: 2, Kind.COMPLEX: 3}
_KINDS_BY_NAME = {
    "bool": {Kind.BOOL},
    "signed integer": {Kind.SIGNED},
    "unsigned integer": {Kind.UNSIGNED},
    "integral": {Kind.SIGNED, Kind.UNSIGNED},
    "real floating": {Kind.FLOAT},
    "complex floating": {Kind.COMPLEX},
    "numeric": set(Kind) - {Kind.BOOL},
}


def dtype_of(like: Any) -> DType:
    """The supported dtype, in this machine's byte order, that `like` names or has."""
    if isinstance(like, np.dtype) and like in ELEMENT_OF_DTYPE:
        return ELEMENT_OF_DTYPE[like].dtype
    try:
        dtype: DType = np.dtype(like if isinstance(like, type) else getattr(like, "dtype", like))
    except TypeError:
        raise PlaitTypeError(f"{like!r} is not a data type") from None
    element = ELEMENT_OF_DTYPE.get(dtype if dtype.isnative else dtype.newbyteorder())
    if element is None:
        raise PlaitTypeError(f"plait arrays hold booleans and numbers, not {dtype}")
    return element.dtype


def kind_of(dtype: DType) -> Kind:
    return ELEMENT_OF_DTYPE[dtype].kind


def is_integer(dtype: DType) -> bool:
    return ELEMENT_OF_DTYPE[dtype].is_integer


@cache
def is_inexact(dtype: DType) -> bool:
    return ELEMENT_OF_DTYPE[dtype].is_inexact


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def real_dtype(dtype: DType) -> DType:
    return ELEMENT_OF_DTYPE[dtype].real.dtype


@cache
def inexact_dtype(dtype: DType) -> DType:
    """The dtype of a mean: float64 for integers and booleans."""
    return dtype if is_inexact(dtype) else FLOAT64


@cache
def working_dtype(dtype: DType) -> DType:
    """The dtype in which to do several steps: float32 for narrower floats."""
    return FLOAT32 if kind_of(dtype) is Kind.FLOAT and dtype.itemsize < 4 else dtype


def gives_way(weak: DType, strong: DType) -> bool:
    """Whether a Python number of the first dtype can simply take the second."""
    return _RANKS[kind_of(weak)] <= _RANKS[kind_of(strong)]


def promote(specs: Iterable[Spec]) -> DType:
    """NumPy's promotion: a weak operand counts only if it is of a higher kind than the others."""
    strong: DType | None = None
    weak = BOOL
    for spec in specs:
        if spec.weak:
            weak = _promote_pair(weak, spec.dtype)
        else:
            strong = spec.dtype if strong is None else _promote_pair(strong, spec.dtype)
    if strong is None:
        return weak
    if gives_way(weak, strong):
        return strong
    return _promote_pair(strong, COMPLEX64) if kind_of(strong) is Kind.FLOAT else weak


def _promote_pair(first: DType, second: DType) -> DType:
    try:
        return np.promote_types(first, second)
    except TypeError:  # NumPy knows nothing that holds both bfloat16 and, say, float16.
        return np.promote_types(working_dtype(first), working_dtype(second))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these arrays, dtypes and Python scalars promote to."""
    if not arrays_and_dtypes:
        raise PlaitValueError("result_type needs at least one array or dtype")
    return promote(
        PYTHON_SCALARS.get(type(x)) or getattr(x, "spec", None) or spec_of((), dtype_of(x), False)
        for x in arrays_and_dtypes
    )


def promote_types(type1: Any, type2: Any, /) -> DType:
    return _promote_pair(dtype_of(type1), dtype_of(type2))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    return bool(np.can_cast(dtype_of(from_), dtype_of(to), casting))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind: a dtype, a name such as "integral", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, member) for member in kind)
    if not isinstance(kind, str):
        return bool(dtype_of(dtype) == dtype_of(kind))
    if kind not in _KINDS_BY_NAME:
        raise PlaitValueError(f"{kind!r} is not one of {', '.join(map(repr, _KINDS_BY_NAME))}")
    return kind_of(dtype_of(dtype)) in _KINDS_BY_NAME[kind]


def issubdtype(dtype: Any, kind: Any, /) -> bool:
    return bool(np.issubdtype(np.float16 if dtype == BFLOAT16 else dtype, kind) or dtype == kind)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    resolution: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, as Python floats."""
    dtype = dtype_of(type)
    if not is_inexact(dtype):
        raise PlaitValueError(f"finfo needs a floating-point dtype, not {dtype}")
    info = ml_dtypes.finfo(real_dtype(dtype))
    limits = info.eps, info.max, info.min, info.tiny, info.smallest_subnormal, info.resolution
    eps, largest, least, normal, subnormal, resolution = map(float, limits)
    return FloatInfo(info.bits, eps, largest, least, normal, subnormal, resolution, info.dtype)


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype."""
    dtype = dtype_of(type)
    if not is_integer(dtype):
        raise PlaitValueError(f"iinfo needs an integer dtype, not {dtype}")
    return ml_dtypes.iinfo(dtype)
