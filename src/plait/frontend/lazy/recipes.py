"""Makes the step for a new shape without building its IR.

A step is made by a function of specs and options. Its `Recipe` is that call with the extents and
other large integers taken out. Once a recipe has been used for several sizes, a formula gives the
results' shapes, and the IR is built only if a program has to be compiled from it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.driver.shortcuts import Outcome, Shortcut
from plait.frontend.lazy.nodes import Form, Spec, Step, spec_of
from plait.frontend.lazy.traces import current
from plait.ir.symbolic import SymbolicInt
from plait.recent import Recent

# A smaller integer in an option may be an axis or a rank, so it is part of the recipe.
_LEAST_NUMBER = 16
_RECIPES_KEPT = 2048
_HOLE = object()  # Where a number was taken out.
_PLAIN = frozenset([int])


class Sized:
    """The base of the records whose fields may hold a recipe's numbers."""


class _Fields(NamedTuple):
    """A `Sized` record, without its numbers."""

    kind: type
    fields: Hashable


class Recipe(Form):
    """A function that makes a step, and its arguments but for their numbers."""

    __slots__ = ("_call", "shortcut")

    def __init__(self, call: Hashable) -> None:
        self._call = call
        self.shortcut = Shortcut[Step]()

    def made(self, numbers: Iterator[int]) -> Step:
        """The step, with its IR, for as many of the numbers as it takes."""
        function, *arguments = _filled(self._call, numbers)
        with np.errstate(all="ignore"):  # The settings that count are those when it is recorded.
            step: Step = function(*arguments)
        return step

    def outcome(self, numbers: Sequence[int]) -> Outcome[Step]:
        step = self.made(iter(numbers))
        step.form, step.numbers = self, numbers
        return step, tuple([spec.shape for spec in step.specs])


_recipes = Recent[Hashable, Recipe](_RECIPES_KEPT)


def step_from(function: Callable[..., Step], *arguments: Any) -> Step:
    """`function(*arguments)`, which must be a new step and depend on nothing else."""
    numbers: list[int] = []
    call = _emptied((function, *arguments), numbers)
    if not _PLAIN.issuperset(map(type, numbers)):  # A formula is being derived further out.
        return function(*arguments)
    recipe = _recipes.get(call) or _recipes.put(call, Recipe(call))
    if current.trace is not None:  # That will need the IR.
        return recipe.outcome(numbers)[0]
    like, shapes = recipe.shortcut.find(numbers) or recipe.shortcut.learn(numbers, recipe.outcome)
    if like.numbers is numbers:
        return like
    specs = map(_resized, like.specs, shapes)
    given = max([x.nbytes for x in arguments if type(x) is Spec], default=0)
    return like.resized(recipe, numbers, tuple(specs), given)


def _resized(spec: Spec, shape: tuple[int, ...]) -> Spec:
    return spec_of(shape, spec.dtype, spec.weak)


def _emptied(items: tuple[Any, ...], numbers: list[int]) -> Hashable:
    """Nested tuples without their numbers, which are added to the list."""
    emptied = []
    for item in items:
        kind = type(item)
        if kind is Spec or kind is Step:
            numbers += item.numbers
            item = item.form or item
        elif kind is tuple:
            item = _emptied(item, numbers)
        elif (kind is int and abs(item) >= _LEAST_NUMBER) or kind is SymbolicInt:
            numbers.append(item)
            item = _HOLE
        elif isinstance(item, Sized):
            item = _Fields(kind, _emptied(tuple(vars(item).values()), numbers))
        emptied.append(item)
    return tuple(emptied)


def _filled(item: Any, numbers: Iterator[int]) -> Any:
    """The inverse of `_emptied`."""
    if type(item) is tuple:
        return tuple([_filled(each, numbers) for each in item])
    if type(item) is _Fields:
        return item.kind(*_filled(item.fields, numbers))
    if isinstance(item, Form):
        return item.made(numbers)
    return next(numbers) if item is _HOLE else item
