"""Turns a Python function of trees of arrays into a region. Every transform starts here.

    traced = trace(function, *arguments)
    region = change(traced.region)
    results = call(region, [*leaves_of_arguments, *traced.captured])
    return traced.structure.unflatten(results)

`call` is in `plait.numpy.binding`. Traces nest to any depth, because whatever a function takes from
outside, an outer trace's arrays included, becomes one more argument of its region. Likewise
the last value of each array that it writes to becomes one more result, for those transforms that
ask for `writes` and then call `Traced.finish`. Under any other, such a write is an error.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from plait.errors import PlaitTypeError
from plait.frontend.lazy.nodes import Node, Spec, spec_of, spec_of_type
from plait.frontend.lazy.observation import pin_unclaimed
from plait.frontend.lazy.tapes import Tape
from plait.frontend.lazy.traces import Trace, TracerError
from plait.frontend.tracing.edits import refusing_edits
from plait.frontend.tracing.trees import Structure, flatten
from plait.frontend.tracing.writes import is_mutable, write_back
from plait.ir import Region, TensorType
from plait.numpy.arrays import Array
from plait.numpy.binding import call
from plait.numpy.conversion import is_labelled
from plait.numpy.data_types import PYTHON_SCALARS, dtype_of
from plait.numpy.devices import CUDA, default_device, is_foreign_gpu_array
from plait.numpy.operands import node_of
from plait.records import record


class AliasedResult(NamedTuple):
    """A result that is one of the arguments, or a view of it."""

    argument: int
    is_view: bool


@record
class Traced:
    tape: Tape  # Takes the arguments' leaves, then `captured`.
    captured: tuple[Array, ...]  # The arrays that the function closed over.
    structure: Structure  # Of the results.
    specs: tuple[Spec, ...]  # Of the results' leaves. Unlike types, they say which are weak.
    written: tuple[int, ...] = ()  # The arguments whose last values follow the results.
    outside: tuple[Array, ...] = ()  # Closed-over arrays, whose last values follow those.
    aliases: tuple[AliasedResult | None, ...] = ()  # For each result.
    in_c_order: tuple[int, ...] = ()  # Arguments whose strides decide what a write reaches.

    @cached_property
    def region(self) -> Region:
        """The tape's IR. It captures no value."""
        return self.tape.region()

    def __call__(self, leaves: Iterable[Any]) -> Any:
        """Apply the function to the leaves of arguments like those that it was traced with."""
        leaves = list(leaves)
        return self.finish(leaves, call(self.region, [*leaves, *self.captured]))

    def targets(self, leaves: Sequence[Any]) -> list[Any]:
        """The arrays that a call with these leaves writes to."""
        return [*[leaves[i] for i in self.written], *self.outside]

    def finish(self, leaves: Sequence[Any], values: Sequence[Array]) -> Any:
        """Make the function's writes and give its result, from the values that its region gave."""
        count = len(self.specs)
        for target, value in zip(self.targets(leaves), values[count:], strict=True):
            write_back(target, value)
        return self.structure.unflatten(values[:count])


def trace(
    function: Callable[..., Any], *arguments: Any, bake: bool | None = None, writes: bool = False
) -> Traced:
    """Call `function` on stand-ins. A leaf is an array, a scalar, a `Spec` or a `TensorType`."""
    leaves, structure = flatten(arguments)

    def on_leaves(*tracers: Array) -> Any:
        given: Any = structure.unflatten(tracers)
        problem = (
            f"{name_of(function)} changes a dict or a list among its arguments, and this transform "
            "cannot pass that change on. Change a copy of it instead"
        )
        with nullcontext() if writes else refusing_edits(given, problem):
            return function(*given)

    return trace_leaves(
        on_leaves,
        [leaf_spec(leaf) for leaf in leaves],
        name_of(function),
        bake,
        writes=writes,
        declared=mutable_scalars(leaves),
    )


def mutable_scalars(leaves: Sequence[Any]) -> tuple[int, ...]:
    """The positions of the arrays of no dimensions that `+=` changes in place."""
    return tuple([i for i, x in enumerate(leaves) if getattr(x, "ndim", 1) == 0 and is_mutable(x)])


def trace_leaves(
    function: Callable[..., Any],
    specs: Sequence[Spec],
    name: str,
    bake: bool | None = None,
    argument_names: Iterable[str] = (),
    *,
    writes: bool = False,
    declared: Container[int] = (),
    is_repeat: bool = False,
) -> Traced:
    """`trace`, for a function that takes leaves. `Trace` explains `bake` and `is_repeat`."""
    with Trace(name, bake) as scope:
        scope.is_repeat = is_repeat
        named = zip(specs, chain(argument_names, repeat("")), strict=False)
        given = [scope.argument(*pair) for pair in named]
        tracers = [Array(node, None, i in declared) for i, node in enumerate(given)]
        try:
            results, structure, aliases = _results(function, tracers, name)
            reshaped = _reshaped_and_written(scope)
            if any(reference() is not None for reference, _ in scope.writes.values()):
                gc.collect(1)  # One that only young garbage holds is the function's own.
        finally:
            outside = _undo_writes(scope)
        written = [i for i, x in enumerate(tracers) if x.node is not given[i]]
        if not writes and (written or outside):
            raise unsupported_write(name, is_argument=bool(written))
        last = [*[tracers[i].node for i in written], *[node for _, node in outside]]
        tape, captured = scope.tape([*results, *last])
    specs, arrays = tuple([n.spec for n in results]), tuple([x for x, _ in outside])
    in_c_order = tuple([i for i, x in enumerate(tracers) if id(x) in reshaped])
    inputs = tuple(map(Array, captured))
    return Traced(tape, inputs, structure, specs, tuple(written), arrays, aliases, in_c_order)


def _reshaped_and_written(scope: Trace) -> set[int]:
    """The ids of the arrays whose reshapes, views or copies, have changed since they were made."""
    reshapes, scope.reshapes = scope.reshapes, []
    return {source for source, owner, node in reshapes if owner.own_node is not node}


def _results(
    function: Callable[..., Any], tracers: list[Array], name: str
) -> tuple[list[Node], Structure, tuple[AliasedResult | None, ...]]:
    try:
        leaves, structure = flatten(function(*tracers))
    finally:
        pin_unclaimed()
    positions = {id(x): i for i, x in enumerate(tracers)}
    owners = [positions.get(id(x.owner)) if type(x) is Array else None for x in leaves]
    aliases = [
        None if i is None else AliasedResult(i, x is not tracers[i])
        for i, x in zip(owners, leaves, strict=True)
    ]
    return [_result_node(leaf, name) for leaf in leaves], structure, tuple(aliases)


def _undo_writes(scope: Trace) -> list[tuple[Array, Node]]:
    """Restore the arrays that were written to and outlive the function. Gives their last nodes."""
    outside = []
    for reference, old in scope.writes.values():
        if (array := reference()) is not None:
            outside.append((array, array.node))
            array.own_node = old
    return outside


def unsupported_write(name: str, is_argument: bool) -> TracerError:
    target = "an argument" if is_argument else "an array from outside"
    return TracerError(
        f"{name} writes to {target}, and this transform cannot pass that write on. Return the new "
        "value instead: write `x = x + y` for `x += y`, or work on `x.copy()`"
    )


def leaf_spec(leaf: Any) -> Spec:
    """The shape and dtype that a leaf is traced with. A Python scalar's is weak."""
    if type(leaf) is Array:
        return leaf.spec
    if isinstance(leaf, Spec):
        return leaf
    if isinstance(leaf, TensorType):
        return spec_of_type(leaf)
    if type(leaf) in PYTHON_SCALARS:
        return node_of(leaf).spec
    if is_labelled(type(leaf)):
        raise PlaitTypeError(
            f"cannot trace a {type(leaf).__name__}, whose labels would be lost. Use .to_numpy()"
        )
    if isinstance(leaf, np.matrix):
        raise PlaitTypeError(
            "cannot trace a numpy.matrix, whose * would become elementwise. Use numpy.asarray and @"
        )
    if _is_foreign_array(leaf):
        if default_device() == CUDA or is_foreign_gpu_array(leaf):
            return spec_of(tuple(leaf.shape), dtype_of(leaf.dtype), False, None, True)
        return spec_of(tuple(leaf.shape), dtype_of(leaf.dtype), False)
    raise PlaitTypeError(
        f"cannot trace an argument of type {type(leaf).__name__}: it is not an array, a number, or "
        "a tuple, list or dict of them. Close over it, or name it in jit's static_argnums"
    )


def row_spec(stack: Any) -> Spec:
    """The spec of what a leaf holds along its first axis."""
    spec = leaf_spec(stack)
    return spec_of(spec.shape[1:], spec.dtype, False)


def _is_foreign_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and isinstance(getattr(leaf, "dtype", None), np.dtype)


def _result_node(leaf: Any, name: str) -> Node:
    if type(leaf) is Array or type(leaf) in PYTHON_SCALARS or _is_foreign_array(leaf):
        return node_of(leaf)
    raise PlaitTypeError(f"{name} returned a {type(leaf).__name__}, which is not an array")


def name_of(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__name__"):
        function = getattr(function, "func", function)  # Look inside a `functools.partial`.
    return getattr(function, "__name__", type(function).__name__)
