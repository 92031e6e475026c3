"""Lets `pickle` carry the functions that transforms make.

It saves a function as its name, but `grad(loss)` bears the name of `loss`, and a decorator's result
takes the name away from the function that it wraps.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType
from typing import Any

Function = Callable[..., Any]


def made_by(result: Function, transform: Function, function: Function, **options: Any) -> Function:
    """`result`, with a note that it is `transform(function, **options)`."""
    vars(result)["_recipe"] = partial(transform, function, **options)
    return result


def portable(function: Function) -> object:
    """What unpickles as the function. One that a transform made is made again."""
    recipe, wrapped = getattr(function, "_recipe", None), getattr(function, "__wrapped__", function)
    # Another decorator may have copied the note along with the other attributes.
    if recipe is None or recipe.args[0] is not wrapped:
        return function
    if found_by_name(function) is function:
        return function
    return _Remade(partial(recipe.func, portable(wrapped), **recipe.keywords))


class _Remade:
    def __init__(self, recipe: Callable[[], Function]) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, ()


def found_by_name(function: Any, suffix: str = "") -> Any:
    """What the function's module has under its name, less a suffix."""
    path = getattr(function, "__qualname__", "").removesuffix(suffix).split(".")
    module = sys.modules.get(getattr(function, "__module__", ""))
    return reduce(lambda holder, name: getattr(holder, name, None), path, module)


def twin_of(f: Any, suffix: str) -> Function:
    """A copy of a plain function, whose name ends with the suffix."""
    twin = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
    twin.__kwdefaults__, twin.__module__ = f.__kwdefaults__, f.__module__
    twin.__dict__.update(f.__dict__)
    twin.__qualname__ = f.__qualname__ + suffix
    return twin
