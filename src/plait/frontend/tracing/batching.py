"""`vmap`: a function of one example becomes a function of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from typing import Any

import optree

from plait.autodiff import transforms
from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.tracing.arguments import Function
from plait.frontend.tracing.overlaps import refuse_overlaps
from plait.frontend.tracing.pickling import made_by
from plait.frontend.tracing.snapshots import refusing_effects
from plait.frontend.tracing.trace import (
    leaf_spec,
    name_of,
    row_spec,
    trace_leaves,
    unsupported_write,
)
from plait.frontend.tracing.trees import NAMESPACE, flatten
from plait.ir.symbolic import distinct
from plait.numpy import moveaxis
from plait.numpy.arrays import Array
from plait.numpy.binding import call
from plait.numpy.conversion import as_array


def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Function:
    """Map `fun` over an axis of its arguments, with array ops in place of a loop.

    `in_axes` and `out_axes` give the axis of each argument and result, or None for one that is
    the same for all examples. An entry stands for the whole subtree in its place. Keyword
    arguments are mapped over axis 0.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(fun)
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = flatten((arguments, keywords))
        axes = _axis_of_each("in_axes", in_axes, arguments) + _axis_of_each("in_axes", 0, keywords)
        stacks = {i: _moved(leaves[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
        size = _common_size([stack.shape[0] for stack in stacks.values()], axis_size)

        shared = {i: x for i, x in enumerate(leaves) if i not in stacks}

        def on_example(*rows: Array) -> Any:
            given = shared | dict(zip(stacks, rows, strict=True))
            example: Any = structure.unflatten([given[i] for i in range(len(leaves))])
            return fun(*example[0], **example[1])

        specs, name = list(map(row_spec, stacks.values())), name_of(fun)
        with refusing_effects("vmap", fun, shared, draws=False):
            traced = trace_leaves(on_example, specs, name, writes=True)
        if traced.outside:
            raise unsupported_write(name, is_argument=False)
        targets = [leaves[i] for i in stacks]
        refuse_overlaps("vmap", traced, targets, fun, shared)
        wanted = _axis_of_each("out_axes", out_axes, traced.structure.unflatten(traced.specs))
        wanted += traced.targets([axes[i] for i in stacks])
        batched = [True] * len(stacks) + [False] * len(traced.captured)
        region = transforms.vmap(traced.region, batched, size, [a is not None for a in wanted])
        results = call(region, [*stacks.values(), *traced.captured])
        examples = [*traced.specs, *traced.targets(specs)]
        return traced.finish(targets, list(map(_placed, results, wanted, examples)))

    return made_by(mapped, vmap, fun, in_axes=in_axes, out_axes=out_axes, axis_size=axis_size)


def _axis_of_each(option: str, axes: Any, tree: Any) -> list[int | None]:
    entries, structure = optree.tree_flatten(axes, lambda x: x is None, namespace=NAMESPACE)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise PlaitValueError(f"vmap's {option} do not match the function's: {error}") from None
    if not all(axis is None or isinstance(axis, int) for axis in entries):
        raise PlaitTypeError(f"vmap's {option} must hold integers and None, not {axes!r}")
    return [a for a, tree in zip(entries, subtrees, strict=True) for _ in flatten(tree)[0]]


def _moved(leaf: Any, source: int, target: int) -> Array:
    rank = len(leaf_spec(leaf).shape)
    for axis in (source, target):
        if not -rank <= axis < rank:
            raise PlaitValueError(f"vmap cannot map over axis {axis} of a {leaf_spec(leaf)}")
    return moveaxis(as_array(leaf), source, target)


def _common_size(sizes: Sequence[int], axis_size: int | None) -> int:
    found = distinct(sizes if axis_size is None else [*sizes, axis_size])
    if not found:
        raise PlaitValueError("vmap needs an argument to map over, or axis_size")
    if len(found) > 1 or min(found) < 0:
        raise PlaitValueError(f"vmap's mapped axes must have one size, not {found}")
    return found.pop()


def _placed(result: Array, axis: int | None, example: Spec) -> Array:
    if axis is not None:
        return _moved(result, 0, axis)
    if result.shape != example.shape:
        raise PlaitValueError("a result whose out_axes is None differs from example to example")
    return result
