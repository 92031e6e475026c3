"""Recognises the LAPACK custom calls that back ends can run without the interpreter.

A custom call has no type rule, so its types are checked here. One that does not fit is not
recognised, and the interpreter says what is wrong with it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.call_options import backend_options
from plait.ir import Op, TensorType
from plait.ir.types import F32, F64, I32
from plait.records import record

_NAME = re.compile(r"lapack_([sd])([a-z]+)_ffi")
_ELEMENTS = {"s": F32, "d": F64}


class _Signature(NamedTuple):
    """Shapes after the batch, with a letter for each extent. `#` marks a tensor of `i32`.

    The first matrix is `mn` if it may be oblong, and `k` is then its shorter side.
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
    "syevd": [_Signature("nn", "nn n #", {**_TRIANGLE, "mode": "NV"})],
    "gesdd": [
        _Signature("mn", "mn k mm nn #", {"mode": "NA"}),
        _Signature("mn", "mn k mk kn #", {"mode": "NS"}),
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


def read_call(op: Op) -> LapackCall | None:
    """None unless the op is a well-formed call on real matrices that are not empty."""
    name = _NAME.fullmatch(op["call_target_name"]) if op.kind is hlo.CUSTOM_CALL else None
    if name is None:
        return None
    from plait.interp.custom_calls import is_registered

    if is_registered(name[0]):
        return None
    calls = (_matched(op, name, signature) for signature in _SIGNATURES.get(name[2], ()))
    return next(filter(None, calls), None)


def _matched(op: Op, name: re.Match[str], signature: _Signature) -> LapackCall | None:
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
        letters = pattern.removeprefix("#")
        extents = dict(zip(letters, type.shape[len(batch) :], strict=False)) | extents
        shape = (*batch, *(extents.get(letter, 0) for letter in letters))
        element = _ELEMENTS[name[1]] if letters == pattern else I32
        if type.shape != shape or type.element is not element or 0 in shape:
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
    return LapackCall(name[2], options, batch, extents)
