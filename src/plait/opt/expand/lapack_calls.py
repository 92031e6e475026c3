"""Recognises and writes the LAPACK custom calls that back ends can run without the interpreter.

A custom call has no type rule, so its types are checked here. One that does not fit is not
recognised, and the interpreter says what is wrong with it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.call_options import backend_options
from plait.dialects.stablehlo.lapack import column_major
from plait.ir import ElementType, Kind, Op, TensorType, Typed, Value
from plait.ir.types import C64, C128, F32, F64, I32
from plait.records import record

NOT_FINITE = -4  # The status by which LAPACK refuses a matrix.

_NAME = re.compile(r"lapack_([sdcz])([a-z]+)_ffi")
_ELEMENTS = {"s": F32, "d": F64, "c": C64, "z": C128}
_PREFIXES = {element: letter for letter, element in _ELEMENTS.items()}
_COMPLEX_FAMILIES = {"or": "un", "sy": "he"}  # Orthogonal and symmetric: unitary and Hermitian.
_TRANSPOSITIONS = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}

# Gives the results of a custom call that is not yet in any region.
Run = Callable[[Op], Sequence[Value]]


class _Signature(NamedTuple):
    """Shapes after the batch, with a letter for each extent.

    `#` marks a tensor of `i32`, and `=` one that is real. The first matrix is `mn` if it may be
    oblong, and `k` is then its shorter side. Only `z` may be zero.
    """

    operands: str
    results: str
    options: Mapping[str, str] = {}  # The letters that each may be.


_TRIANGLE = {"uplo": "LU"}
_SOLVE = {**_TRIANGLE, "trans_x": "NTC", "diag": "NU"}
_SIGNATURES = {
    "potrf": [_Signature("nn", "nn #", _TRIANGLE)],
    "getrf": [_Signature("mn", "mn #k #")],
    "trsm": [
        _Signature("mm mn", "mn", {**_SOLVE, "side": "L"}),
        _Signature("nn mn", "mn", {**_SOLVE, "side": "R"}),
    ],
    "geqrf": [_Signature("mn", "mn k")],
    "orgqr": [_Signature("mn r", "mn")],
    "syevd": [_Signature("nn", "nn =n #", {**_TRIANGLE, "mode": "NV"})],
    "gesdd": [
        _Signature("mn", "mn =k mm nn #", {"mode": "NA"}),
        _Signature("mn", "mn =k mk kn #", {"mode": "NS"}),
        _Signature("mn", "mn =k mz zn #", {"mode": "N"}),
    ],
    "gtsv": [_Signature("m m m mn", "m m m mn #")],
}


@record
class LapackCall:
    routine: str  # Without the letter for its type.
    options: Mapping[str, str]
    batch: tuple[int, ...]
    extents: Mapping[str, int]  # By the letters of its signature.

    @property
    def count(self) -> int:
        return math.prod(self.batch)


def routine_name(routine: str, element: ElementType) -> str:
    """LAPACK's name for a real routine's form for some type: `orgqr` may become `zungqr`."""
    family = routine[:2]
    if element.kind is Kind.COMPLEX:
        family = _COMPLEX_FAMILIES.get(family, family)
    return _PREFIXES[element] + family + routine[2:]


def read_call(op: Op) -> LapackCall | None:
    """As `read_any_call`, for a call on real matrices, none of whose results is empty."""
    call = read_any_call(op)
    is_plain = call and op.operands[0].tensor.element.kind is Kind.FLOAT
    return call if is_plain and all(x.tensor.size for x in op.results) else None


def read_any_call(op: Op) -> LapackCall | None:
    """None unless the op is a well-formed call on matrices that are not empty."""
    name = _NAME.fullmatch(op["call_target_name"]) if op.kind is hlo.CUSTOM_CALL else None
    if name is None:
        return None
    from plait.interp.custom_calls import is_registered

    if is_registered(name[0]):
        return None
    element = _ELEMENTS[name[1]]
    calls = (
        _matched(op, routine, element, signature)
        for routine, signatures in _SIGNATURES.items()
        if routine_name(routine, element) == name[1] + name[2]
        for signature in signatures
    )
    return next(filter(None, calls), None)


def _matched(
    op: Op, routine: str, element: ElementType, signature: _Signature
) -> LapackCall | None:
    operands, results = signature.operands.split(), signature.results.split()
    types = [value.type for value in (*op.operands, *op.results)]
    tensors = [type for type in types if isinstance(type, TensorType) and type.is_static]
    if (len(op.operands), len(op.results), len(tensors)) != (
        len(operands),
        len(results),
        len(types),
    ):
        return None

    batch = tensors[0].shape[: -len(operands[0])]
    extents: dict[str, int] = {}
    for pattern, type in zip(operands + results, tensors, strict=True):
        letters = pattern.lstrip("#=")
        extents = dict(zip(letters, type.shape[len(batch) :], strict=False)) | extents
        shape = (*batch, *(extents.get(letter, 0) for letter in letters))
        wanted = {"#": I32, "=": element.real}.get(pattern[0], element)
        if type.shape != shape or type.element is not wanted or (0 in shape) != ("z" in letters):
            return None
    if "k" in extents and extents["k"] != min(extents["m"], extents["n"]):
        return None
    if "r" in extents and not extents["r"] <= extents["n"] <= extents["m"]:
        return None

    given = backend_options(op)  # JAX writes a letter as its code.
    options = {
        option: letter
        for option, letters in signature.options.items()
        for letter in letters
        if given.get(option) == ord(letter)
    }
    if options.keys() != signature.options.keys() or options.keys() != given.keys():
        return None
    return LapackCall(routine, options, batch, extents)


def cholesky_by_call(b: TensorBuilder, op: Op, run: Run) -> Value:
    """StableHLO's `cholesky`, which gives NaN for a matrix that has none."""
    type = op.result.tensor
    types, batch = [type, TensorType(type.shape[:-2], I32)], range(type.rank - 2)
    factor, status = run(_call("potrf", op, types, uplo="L" if op["lower"] else "U"))
    has_failed = b.broadcast(b.compare("NE", status, 0), type.shape, batch)
    rows, columns = (b.iota(type.with_element(I32), type.rank - d) for d in (2, 1))
    is_inside = b.compare("GE" if op["lower"] else "LE", rows, columns)
    factor = b.select(has_failed, b.full(type, float("nan")), factor)
    return b.select(is_inside, factor, b.full(type, 0))


def solve_by_call(b: TensorBuilder, op: Op, run: Run) -> Value:
    """StableHLO's `triangular_solve`."""
    letters = {
        "side": "L" if op["left_side"] else "R",
        "uplo": "L" if op["lower"] else "U",
        "trans_x": _TRANSPOSITIONS[op["transpose_a"]],
        "diag": "U" if op["unit_diagonal"] else "N",
    }
    return run(_call("trsm", op, [op.result.tensor], **letters))[0]


def _call(routine: str, op: Op, types: list[TensorType], **letters: str) -> Op:
    """A routine on the op's operands."""
    attributes = {
        **column_major([x.tensor for x in op.operands], types),
        "call_target_name": f"lapack_{routine_name(routine, types[0].element)}_ffi",
        "mhlo.backend_config": {
            name: Typed(ord(letter), "ui8") for name, letter in letters.items()
        },
    }
    return Op(hlo.CUSTOM_CALL, op.operands, types, attributes, (), op.location)
