"""`custom_vjp`: a function together with its own rule for reverse mode."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Sequence
from functools import partial, update_wrapper
from typing import Any

from plait.autodiff.markers import CUSTOM_ORDERS, CUSTOM_VJP
from plait.autodiff.replicas import on_whole_cotangents
from plait.errors import PlaitTypeError
from plait.frontend.lazy.traces import current
from plait.frontend.tracing.arguments import (
    Function,
    function_of,
    leaves_like,
    pair_of,
    positions,
    shown,
)
from plait.frontend.tracing.manual_axes import checked_axes
from plait.frontend.tracing.trace import Traced, leaf_spec, name_of, trace
from plait.frontend.tracing.trees import flatten, tree_map
from plait.ir import Region, Value
from plait.numpy import zeros_like
from plait.numpy.arrays import Array
from plait.numpy.binding import bind


class _Nesting(threading.local):
    depth = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Nesting, ()


class custom_vjp:
    """A function whose reverse derivative is given by `defvjp`. Use it as a decorator."""

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, fun, updated=())
        self._fun = fun
        self._nondiff_argnums = tuple(nondiff_argnums)
        self.fwd: Function | None = None
        self.bwd: Function | None = None
        self._nesting = _Nesting()

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the rules. `fwd(*arguments)` gives `(result, residuals)`.

        `bwd(*nondiff_arguments, residuals, cotangent)` gives a tuple, with a cotangent or None
        for each of the other arguments.
        """
        self.fwd, self.bwd = fwd, bwd

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.fwd is None or self.bwd is None:
            raise PlaitTypeError(f"{name_of(self._fun)} is a custom_vjp with no defvjp")
        if current.trace is None:
            return self._fun(*arguments, **keywords)
        arguments = _by_position(self._fun, arguments, keywords)
        static = sorted(positions(self._nondiff_argnums, arguments))
        dynamic = [i for i in range(len(arguments)) if i not in static]
        fun, chosen = function_of(self._fun, dynamic, arguments, {})
        fwd, _ = function_of(self.fwd, dynamic, arguments, {})
        bwd = partial(self.bwd, *[arguments[i] for i in static])
        traces = [trace(fun, *chosen)]
        if self._nesting.depth < CUSTOM_ORDERS:
            self._nesting.depth += 1
            try:
                traces += _trace_rules(traces[0], fwd, bwd, tuple(chosen))
            finally:
                self._nesting.depth -= 1
        return _bind_custom(traces, flatten(chosen)[0])


def _by_position(fun: Function, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, ...]:
    """All of the arguments, defaults included, as the rules take them."""
    try:
        bound = inspect.signature(fun).bind(*arguments, **keywords)
    except TypeError as error:
        raise PlaitTypeError(f"cannot call {name_of(fun)}: {error}") from None
    bound.apply_defaults()
    if bound.kwargs:
        raise PlaitTypeError(f"{name_of(fun)} is a custom_vjp, so its arguments need positions")
    return bound.args


def _trace_rules(
    primal: Traced, fwd: Function, bwd: Function, chosen: tuple[Any, ...]
) -> list[Traced]:
    leaves, structure = flatten(chosen)

    def forward(*arguments: Any) -> Any:
        result, residuals = pair_of(fwd(*arguments), fwd, "(result, residuals)")
        what = f"{name_of(fwd)}'s result"
        return leaves_like(result, primal.structure, primal.specs, what), residuals

    def backward(arguments: tuple[Any, ...], residuals: Any, cotangent: Any) -> Any:
        own = tree_map(Array.copy, (residuals, cotangent))  # Nobody else sees writes to these.
        found, what = bwd(*own), f"{name_of(bwd)}'s result"
        if not isinstance(found, (tuple, list)) or len(found) != len(arguments):
            raise PlaitTypeError(f"{what} must be {len(arguments)} cotangents, not {shown(found)}")
        filled = tree_map(_zeros_for_none, tuple(found), arguments, is_leaf=lambda x: x is None)
        return leaves_like(filled, structure, list(map(leaf_spec, leaves)), what)

    traced = trace(forward, *chosen)
    _, residuals = traced.structure.unflatten(traced.specs)
    return [traced, trace(backward, chosen, residuals, primal.structure.unflatten(primal.specs))]


def _zeros_for_none(cotangent: Any, argument: Any) -> Any:
    return tree_map(zeros_like, argument) if cotangent is None else cotangent


def _bind_custom(traces: Sequence[Traced], leaves: Sequence[Any]) -> Any:
    """Apply the function with its rules, as one marker op.

    What any of them captures becomes an operand, and an argument of every region.
    """

    def region_of(traced: Traced) -> Region:
        arguments = traced.region.arguments
        own = len(arguments) - len(traced.captured)
        captures = [
            arguments[own + i] if other is traced else Value(array.spec.type)
            for other in traces
            for i, array in enumerate(other.captured)
        ]
        ordered = [*arguments[: len(leaves)], *captures, *arguments[len(leaves) : own]]
        return Region(ordered, traced.region.ops, traced.region.results)

    operands = [*leaves, *(array for traced in traces for array in traced.captured)]
    primal, *rules = map(region_of, traces)
    if rules and (axes := checked_axes()):
        rules = on_whole_cotangents(rules[0], rules[1], len(primal.results), axes)
    results = bind(CUSTOM_VJP, operands, regions=[primal, *rules])
    return traces[0].structure.unflatten(results)
