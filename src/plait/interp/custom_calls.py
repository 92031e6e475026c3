"""Runs `stablehlo.custom_call`: the targets that exporters emit, and those that users register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.call_options import backend_options
from plait.dialects.stablehlo.constraints import check
from plait.errors import CheckError, PlaitError, PlaitTypeError
from plait.interp import checks, elementwise, lapack, sorting
from plait.interp.frames import Frame
from plait.interp.numbers import Array
from plait.ir import Module, Op, OpDef, TensorType, TupleType, Type

# Targets that only tell XLA where to put their operands, which they give back.
ANNOTATIONS = frozenset(
    [
        "Sharding",
        "LayoutConstraint",
        "annotate_device_placement",
        "MoveToHost",
        "MoveToDevice",
        "xla.sdy.FuncResultSharding",
    ]
)
# Targets that stand for one elementwise op, which StableHLO lacked when they were introduced.
ELEMENTWISE_CALLS: dict[str, OpDef] = {
    "mhlo.tan": hlo.TAN,
    "mhlo.erf": chlo.ERF,
    "mhlo.acos": chlo.ACOS,
    "mhlo.acosh": chlo.ACOSH,
    "mhlo.asin": chlo.ASIN,
    "mhlo.asinh": chlo.ASINH,
    "mhlo.atanh": chlo.ATANH,
    "mhlo.cosh": chlo.COSH,
    "mhlo.sinh": chlo.SINH,
}

_registered: dict[str, Callable[..., Any]] = {}


def register_custom_call(name: str, function: Callable[..., Any]) -> None:
    """Have `function` run each `stablehlo.custom_call @name`, in place of any earlier one.

    It is given copies of the operands as NumPy arrays, and the entries of the call's
    `backend_config` dictionary as keywords. It returns an array, or a tuple of them for any other
    number of results, with the shapes and dtypes that the call declares.
    """
    if not isinstance(name, str) or not callable(function):
        raise PlaitTypeError("register_custom_call takes the target's name and a function")
    _registered[name] = function


def is_registered(name: str) -> bool:
    return name in _registered


def check_custom_calls(module: Module) -> None:
    """Raise `PlaitError` at the first custom call that nothing could run."""
    for op in module.walk():
        if op.kind is hlo.CUSTOM_CALL:
            _check_known(op)


def _check_known(op: Op) -> None:
    name = op["call_target_name"]
    if name not in _registered and name not in _BUILT_IN and name not in _CALLING:
        raise PlaitError(
            f"the custom call @{name} is not one that plait knows; "
            f"give it a Python function with plait.register_custom_call({name!r}, function)",
            op.location,
        )


def custom_call(frame: Frame, op: Op, *operands: Any) -> Sequence[Any]:
    _check_known(op)
    name = op["call_target_name"]
    if name in _registered:
        results = _run_registered(op, operands)
    else:
        results = _run_built_in(frame, op, operands)
    _check_result(name, tuple(results), TupleType(op.types))
    return results


def _run_built_in(frame: Frame, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    """A custom call has no type rule, so a malformed one is found out only by running it."""
    name = op["call_target_name"]
    try:
        if name in _CALLING:
            return _CALLING[name](frame, op, *operands)
        return _BUILT_IN[name](op, *operands)
    except (CheckError, MemoryError):
        raise
    except Exception as error:
        raise PlaitError(f"the custom call @{name} is not valid: {error}") from error


def _run_registered(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    function = _registered[op["call_target_name"]]
    returned = function(*map(_copied, operands), **backend_options(op))
    if len(op.results) == 1 or not isinstance(returned, (tuple, list)):
        returned = [] if returned is None and not op.results else [returned]
    return [_copied(result) for result in returned]


def _copied(value: Any) -> Any:
    """A user's function may keep or change its arrays, so it shares none with the program."""
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return None if value is None else np.array(value, order="C")


def _check_result(name: str, value: Any, type: Type) -> None:
    if isinstance(type, TupleType):
        count = len(type.members)
        is_whole = isinstance(value, tuple) and len(value) == count
        check(is_whole, "the custom call @{} must give {} values: {}", name, count, type.members)
        for member, member_type in zip(value, type.members, strict=True):
            _check_result(name, member, member_type)
    elif isinstance(type, TensorType):
        is_array = isinstance(value, (np.ndarray, np.generic))
        check(is_array, "the custom call @{} must give an array for its {}", name, type)
        check(
            value.dtype == type.element.dtype and type.admits(type.with_shape(value.shape)),
            "the custom call @{} gave {} of shape {}, but is declared to give a {}",
            *(name, value.dtype, value.shape, type),
        )
    else:
        check(value is None, "the custom call @{} must give None for its {}", name, type)


def _as_op(kind: OpDef) -> Callable[..., Sequence[Any]]:
    return lambda op, x: [elementwise.RULES[kind](op, x)]


def _top_k(op: Op, x: Array) -> Sequence[Any]:
    options = backend_options(op)
    return sorting.top_k(x, options["k"], options.get("largest", True))


def _approximate_top_k(frame: Frame, op: Op, *operands: Array) -> Sequence[Any]:
    """The exact answer, which is as good an approximation as any."""
    inputs, axis = operands[: len(op.results)], backend_options(op)["reduction_dim"]
    comparator = frame.body(op["called_computations"][0].name)
    kept = range(op.results[0].shape[axis])
    return [x.take(kept, axis) for x in sorting.sort(frame, comparator, inputs, axis)]


def _allocate(op: Op) -> Sequence[Any]:
    return [np.zeros(op.result.shape, op.result.tensor.element.dtype)]


_BUILT_IN: dict[str, Callable[..., Sequence[Any]]] = {
    **checks.CUSTOM_CALLS,
    **lapack.CUSTOM_CALLS,
    **dict.fromkeys(ANNOTATIONS, lambda op, *operands: operands),
    **{name: _as_op(kind) for name, kind in ELEMENTWISE_CALLS.items()},
    "mhlo.topk": _top_k,
    "AllocateBuffer": _allocate,
}
# These call functions of the module, so they are handed the frame first.
_CALLING: dict[str, Callable[..., Sequence[Any]]] = {"ApproxTopK": _approximate_top_k}
