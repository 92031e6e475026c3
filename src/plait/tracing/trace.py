"""Turns a Python function of trees of arrays into a region. Every transform starts here.

    traced = trace(function, *arguments)
    region = change(traced.region)
    results = call(region, [*leaves_of_arguments, *traced.captured])
    return traced.structure.unflatten(results)

`call` is in `plait.numpy.binding`. Traces nest to any depth, because whatever a function takes from
outside, an outer trace's arrays included, becomes one more argument of its region.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from plait.errors import PlaitTypeError
from plait.ir import Region, TensorType
from plait.lazy.nodes import Node, Spec, spec_of, spec_of_type
from plait.lazy.traces import Trace
from plait.numpy.arrays import Array
from plait.numpy.binding import call
from plait.numpy.conversion import node_of
from plait.numpy.data_types import PYTHON_SCALARS, dtype_of
from plait.numpy.devices import CUDA, default_device, is_foreign_gpu_array
from plait.records import record
from plait.tracing.trees import Structure, flatten


@record
class Traced:
    region: Region  # Takes the arguments' leaves, then `captured`. It captures no IR value.
    captured: tuple[Array, ...]  # The arrays that the function closed over.
    structure: Structure  # Of the results.
    specs: tuple[Spec, ...]  # Of the results' leaves. Unlike types, they say which are weak.

    def __call__(self, leaves: Iterable[Any]) -> Any:
        """Apply the function to the leaves of arguments like those that it was traced with."""
        return self.structure.unflatten(call(self.region, [*leaves, *self.captured]))


def trace(function: Callable[..., Any], *arguments: Any, bake: bool | None = None) -> Traced:
    """Call `function` on stand-ins. A leaf is an array, a scalar, a `Spec` or a `TensorType`."""
    leaves, structure = flatten(arguments)
    specs = [leaf_spec(leaf) for leaf in leaves]
    return trace_leaves(
        lambda *tracers: function(*structure.unflatten(tracers)), specs, name_of(function), bake
    )


def trace_leaves(
    function: Callable[..., Any],
    specs: Sequence[Spec],
    name: str,
    bake: bool | None = None,
    argument_names: Iterable[str] = (),
) -> Traced:
    """`trace`, for a function that takes leaves. `Trace` says what `bake` does."""
    with Trace(name, bake) as scope:
        named = zip(specs, chain(argument_names, repeat("")), strict=False)
        leaves, structure = flatten(function(*[Array(scope.argument(*pair)) for pair in named]))
        results = [_result_node(leaf, name) for leaf in leaves]
        region, captured = scope.region(results)
    return Traced(region, tuple(map(Array, captured)), structure, tuple([n.spec for n in results]))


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
    if _is_foreign_array(leaf):
        if default_device() == CUDA or is_foreign_gpu_array(leaf):
            return spec_of(tuple(leaf.shape), dtype_of(leaf.dtype), False, None, True)
        return spec_of(tuple(leaf.shape), dtype_of(leaf.dtype), False)
    raise PlaitTypeError(
        f"cannot trace an argument of type {type(leaf).__name__}: it is not an array, a number, or "
        "a tuple, list or dict of them. Close over it, or name it in jit's static_argnums"
    )


def row_spec(stack: Any) -> Spec:
    """That of what a leaf holds along its first axis."""
    spec = leaf_spec(stack)
    return spec_of(spec.shape[1:], spec.dtype, False)


def _is_foreign_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and isinstance(getattr(leaf, "dtype", None), np.dtype)


def _result_node(leaf: Any, name: str) -> Node:
    if type(leaf) is Array or type(leaf) in PYTHON_SCALARS or _is_foreign_array(leaf):
        return node_of(leaf)
    raise PlaitTypeError(f"{name} returned a {type(leaf).__name__}, which is not an array")


def name_of(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # Look inside a `functools.partial`.
    return getattr(function, "__name__", type(function).__name__)
