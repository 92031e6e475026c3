"""Derivatives of Python functions. Each call traces the function and transforms its region."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from itertools import compress
from typing import Any

import numpy as np

from plait.autodiff import transforms
from plait.autodiff.markers import CHECKPOINT, STOP_GRADIENT
from plait.autodiff.replicas import counting_copies_once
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
from plait.frontend.tracing.edits import Assignments
from plait.frontend.tracing.manual_axes import checked_axes
from plait.frontend.tracing.overlaps import refuse_overlaps
from plait.frontend.tracing.pickling import made_by
from plait.frontend.tracing.trace import Traced, leaf_spec, name_of, trace
from plait.frontend.tracing.trees import flatten, tree_map
from plait.ir import Kind, Value
from plait.numpy.arrays import Array
from plait.numpy.binding import apply, bind, call
from plait.numpy.conversion import as_array


def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """The gradient of a scalar function with respect to the arguments that `argnums` names.

    With `has_aux`, `fun` gives `(scalar, aux)`, and the new function `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic)

    @wraps(fun)
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        value, gradients = both(*arguments, **keywords)
        return (gradients, value[1]) if has_aux else gradients

    return made_by(gradient, grad, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic)


def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """As `grad`, but the new function gives `(what fun gives, gradient)`."""

    @wraps(fun)
    def both(*arguments: Any, **keywords: Any) -> Any:
        partial, chosen = function_of(fun, positions(argnums, arguments), arguments, keywords)
        _check_differentiable(chosen, holomorphic)
        value, pullback, *aux = vjp(partial, *chosen, has_aux=has_aux)
        _check_scalar(value, name_of(fun), holomorphic)
        gradients = pullback(np.ones((), value.dtype))
        result = (value, *aux) if has_aux else value
        return result, gradients[0] if isinstance(argnums, int) else gradients

    return made_by(
        both, value_and_grad, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic
    )


def _check_differentiable(arguments: Any, holomorphic: bool) -> None:
    for leaf in flatten(arguments)[0]:
        element = leaf_spec(leaf).type.element
        if not element.is_inexact or (holomorphic and element.kind is not Kind.COMPLEX):
            wanted = "complex" if holomorphic else "floating-point or complex"
            raise PlaitTypeError(f"grad needs {wanted} arguments, not {element.dtype}")


def _check_scalar(value: Any, name: str, holomorphic: bool) -> None:
    kind = Kind.COMPLEX if holomorphic else Kind.FLOAT
    if not isinstance(value, Array) or value.shape or value.spec.type.element.kind is not kind:
        raise PlaitTypeError(f"grad needs {name} to give a {kind.value} scalar, not {shown(value)}")


def _trace_with_aux(
    fun: Function, primals: Sequence[Any], has_aux: bool
) -> tuple[Traced, Assignments]:
    """Trace `fun` so that it gives its result, `aux` or None, and the members that it assigns."""
    assignments = Assignments()
    reporting = assignments.reporting(fun)

    @wraps(fun)
    def paired(*arguments: Any) -> tuple[Any, ...]:
        result, members = reporting(*arguments)
        pair = pair_of(result, fun, "a pair, (result, aux)") if has_aux else (result, None)
        return *pair, members

    traced = trace(paired, *primals, writes=True)
    refuse_overlaps("a derivative", traced, flatten(primals)[0], fun)
    return traced, assignments


def _are_inexact(values: Sequence[Value], count: int) -> list[bool]:
    """Flags for the first `count` values that can have a derivative."""
    return [i < count and value.tensor.element.is_inexact for i, value in enumerate(values)]


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, then `aux` if there is one.

    `pullback` takes a cotangent like the result, and gives a tuple with one for each primal.
    """
    leaves, structure = flatten(primals)
    traced, assignments = _trace_with_aux(fun, primals, has_aux)
    region, outputs = traced.region, traced.structure.child(0)
    active = [i < len(leaves) for i in range(len(region.arguments))]
    seeded = _are_inexact(region.results, outputs.num_leaves)
    forward, backward = transforms.vjp(region, active, seeded)
    values = call(forward, [*leaves, *traced.captured])
    residuals = values[len(seeded) :]
    if axes := checked_axes():
        ends = [*compress(region.results, seeded)], region.arguments[: len(leaves)]
        backward = counting_copies_once(backward, *ends, axes)
        residuals = [*compress(values, seeded), *stop_gradient(leaves), *residuals]
    result, aux, members = traced.finish(leaves, values[: len(seeded)])
    assignments.make(primals, members)

    def pullback(cotangent: Any) -> Any:
        given = leaves_like(cotangent, outputs, traced.specs, "the cotangent")
        return structure.unflatten(call(backward, [*residuals, *compress(given, seeded)]))

    return (result, pullback, aux) if has_aux else (result, pullback)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(fun(*primals), its derivative along tangents)`, then `aux` if there is one."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise PlaitTypeError("jvp takes its primals and its tangents as tuples or lists")
    leaves, structure = flatten(tuple(primals))
    given = leaves_like(tuple(tangents), structure, list(map(leaf_spec, leaves)), "the tangents")
    traced, assignments = _trace_with_aux(fun, primals, has_aux)
    active, count = _are_inexact(traced.region.arguments, len(leaves)), len(traced.region.results)
    region = transforms.jvp(traced.region, active)
    values = call(region, [*leaves, *traced.captured, *compress(given, active)])
    result, aux, members = traced.finish(leaves, values[:count])
    assignments.make(primals, members)
    tangent, *_ = traced.structure.unflatten(values[count : count + len(traced.specs)])
    return (result, tangent, aux) if has_aux else (result, tangent)


def stop_gradient(x: Any) -> Any:
    """The tree `x`, as a constant through which no derivative flows."""
    arrays = tree_map(as_array, x)
    return tree_map(lambda a: apply(STOP_GRADIENT, a) if a.is_traced else Array(a.node), arrays)


def checkpoint(fun: Function, *, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, but reverse mode computes it again in place of storing what is inside it."""

    @wraps(fun)
    def recomputed(*arguments: Any, **keywords: Any) -> Any:
        if current.trace is None:
            return fun(*arguments, **keywords)
        static = positions(static_argnums, arguments)
        dynamic = [i for i in range(len(arguments)) if i not in static]
        partial, chosen = function_of(fun, dynamic, arguments, keywords)
        assignments, leaves = Assignments(), flatten(chosen)[0]
        traced = trace(assignments.reporting(partial), *chosen, writes=True)
        refuse_overlaps("checkpoint", traced, leaves, partial)
        values = bind(CHECKPOINT, [*leaves, *traced.captured], regions=[traced.region])
        result, members = traced.finish(leaves, values)
        assignments.make(chosen, members)
        return result

    return made_by(recomputed, checkpoint, fun, static_argnums=static_argnums)
