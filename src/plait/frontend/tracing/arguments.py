"""What the transforms share: choosing arguments, and matching trees with what a trace expects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.tracing.trace import leaf_spec, name_of
from plait.frontend.tracing.trees import Structure, flatten, tree_map
from plait.numpy.arrays import Array
from plait.numpy.conversion import as_array
from plait.numpy.data_types import gives_way
from plait.numpy.python_integers import narrowed

Function = Callable[..., Any]


def positions(numbers: int | Sequence[int], arguments: Sequence[Any]) -> list[int]:
    """The places, counted from the start, that an option such as `argnums` names."""
    count, listed = len(arguments), [numbers] if isinstance(numbers, int) else list(numbers)
    if not all(isinstance(n, int) and -count <= n < count for n in listed):
        raise PlaitTypeError(
            f"there is no argument {numbers!r} among the {count} passed by position"
        )
    if len({n % count for n in listed}) < len(listed):
        raise PlaitValueError(f"{numbers!r} names an argument twice")
    return [n % count for n in listed]


def function_of(
    fun: Function, places: Sequence[int], arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`fun` as a function of only some of its arguments, and those arguments."""
    others = {i: other for i, other in enumerate(arguments) if i not in places}
    partial = functools.partial(_call_with, fun, tuple(places), others, keywords)
    return functools.update_wrapper(partial, fun, updated=()), [arguments[i] for i in places]


def _call_with(
    fun: Function, places: Sequence[int], others: dict[int, Any], keywords: Any, /, *chosen: Any
) -> Any:
    given = others | dict(zip(places, chosen, strict=True))
    return fun(*[given[i] for i in range(len(given))], **keywords)


def shown(tree: Any) -> str:
    """A tree for a message, with each array as its dtype and shape."""
    return repr(tree_map(leaf_spec, tree))


def pair_of(result: Any, fun: Function, wanted: str) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise PlaitTypeError(f"{name_of(fun)} must give {wanted}, not {shown(result)}")
    return result[0], result[1]


def fits(given: Spec, wanted: Spec) -> bool:
    """Whether `given` is `wanted`, or is weak, like a Python number, and can become it."""
    can_become = given.weak and gives_way(given.dtype, wanted.dtype)
    return given.shape == wanted.shape and (given.dtype == wanted.dtype or can_become)


def leaves_like(tree: Any, structure: Structure, specs: Sequence[Spec], what: str) -> list[Array]:
    """The leaves of a tree that must have this structure and these specs."""
    leaves, found = flatten(tree)
    if found != structure or not all(map(fits, map(leaf_spec, leaves), specs)):
        wanted = structure.unflatten(specs[: structure.num_leaves])
        raise PlaitTypeError(f"{what} must be {wanted}, not {shown(tree)}")
    return [with_dtype(leaf, spec) for leaf, spec in zip(leaves, specs, strict=False)]


def with_dtype(leaf: Any, spec: Spec) -> Array:
    array = as_array(leaf)
    return array if array.dtype == spec.dtype else narrowed(array, spec.dtype)
