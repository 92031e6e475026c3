"""Makes the step for a new shape without building its IR.

A step is made by a function of specs and options. Its `Recipe` is that call with the extents and
other large integers taken out. Once a recipe has been used for several sizes, a formula gives the
results' shapes, and the IR is built only if a program has to be compiled from it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.driver.shortcuts import Outcome, Shortcut
from plait.frontend.lazy.nodes import Spec, Step, Template
from plait.frontend.lazy.traces import needs_ir
from plait.ir.symbolic import SymbolicInt
from plait.recent import Recent

# A smaller integer in an option may be an axis or a rank, so it is part of the recipe.
_LEAST_NUMBER = 16
_RECIPES_KEPT = 2048
_HOLE = object()  # Where a number was taken out.
_RECORD = object()  # It starts a tuple that has a `Sized` record's class and fields.


class Sized:
    """The base of the records whose fields may hold a recipe's numbers."""


class Recipe(Template):
    """A function that makes a step, and its arguments but for their numbers."""

    __slots__ = ("_call", "shortcut")

    def __init__(self, call: Hashable) -> None:
        self._call = call
        self.shortcut = Shortcut[Step]()

    def made(self, numbers: Iterator[int]) -> Step:
        """The step, with its IR, for as many of the numbers as it takes."""
        function, arguments = _filled(self._call, numbers)
        with np.errstate(all="ignore"):  # The settings that count are those when it is recorded.
            step: Step = function(*arguments)
        return step

    def outcome(self, numbers: Sequence[int]) -> Outcome[Step]:
        """The step, and what `Step.resized` needs to know of it."""
        step = self.made(iter(numbers))
        step.template, step.numbers = self, numbers
        shapes = tuple([spec.shape for spec in step.specs])
        return step, (shapes, max([x.tensor.nbytes for x in step.body.arguments], default=0))


_recipes = Recent[Hashable, Recipe](_RECIPES_KEPT)


def step_from(function: Callable[..., Step], *arguments: Any) -> Step:
    """`function(*arguments)`, which must be a new step and depend on nothing else."""
    numbers: list[int] = []
    call = function, _emptied(arguments, numbers)
    recipe, is_lazy = _recipes.get(call), not needs_ir()
    if not (found := recipe and is_lazy and recipe.shortcut.find(numbers)):
        if any(type(number) is not int for number in numbers):  # A formula is being derived.
            return function(*arguments)
        recipe = recipe or _recipes.put(call, Recipe(call))
        learn = recipe.shortcut.learn
        found = learn(numbers, recipe.outcome) if is_lazy else recipe.outcome(numbers)
    like, (shapes, given) = found
    return like if like.numbers is numbers else like.resized(numbers, shapes, given)


def _emptied(items: Any, numbers: list[int]) -> tuple[Any, ...]:
    """The items without their numbers, which are added to the list."""
    emptied = []
    for item in items:
        kind = type(item)
        if kind is Spec or kind is Step:
            numbers += item.numbers
            item = item.template or item
        elif kind is int:
            if not -_LEAST_NUMBER < item < _LEAST_NUMBER:
                numbers.append(item)
                item = _HOLE
        elif kind is tuple:
            item = _emptied(item, numbers)
        elif kind is SymbolicInt:
            numbers.append(item)
        elif isinstance(item, Sized):
            item = _RECORD, kind, *_emptied(vars(item).values(), numbers)
        emptied.append(item)
    return tuple(emptied)


def _filled(item: Any, numbers: Iterator[int]) -> Any:
    """The inverse of `_emptied`."""
    if type(item) is tuple:
        members = [_filled(each, numbers) for each in item]
        return members[1](*members[2:]) if members and members[0] is _RECORD else tuple(members)
    if isinstance(item, Template):
        return item.made(numbers)
    return next(numbers) if item is _HOLE else item
