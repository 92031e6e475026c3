"""Gives the route of a request such as `u[1:-1, 2:]` for a base of a new size, by a formula.

A stencil makes several such views at each new length. Their routes are only read, as steps, so a
formula for the view's shape is enough, and the path is found only if something asks for it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from plait.driver.shortcuts import Outcome, Shortcut
from plait.errors import PlaitError
from plait.frontend.lazy.nodes import Spec, Step, Template, placeholder
from plait.numpy.arrays import Array
from plait.numpy.routes import Route, build_reading_step, is_excerpt
from plait.numpy.windows import Path
from plait.recent import Recent

Maker = Callable[[Array, Any], Array]  # Gives the view that a request asks of an array.

_RECIPES_KEPT = 256


class _ViewRecipe(Template):
    """A request of a base of some rank and dtype. Its numbers are the base's extents."""

    def __init__(self, base: Template, make: Maker, request: Any) -> None:
        self._base, self._make, self._request = base, make, request
        self.shortcut = Shortcut[tuple[Route, Step]]()

    def route(self, extents: Iterator[int]) -> Route:
        base = Array(placeholder(self._base.made(extents), lambda: PlaitError("it has no value")))
        view = self._make(base, self._request).as_view
        assert view is not None
        return view.route

    def made(self, numbers: Iterator[int]) -> Step:
        route = self.route(numbers)
        return build_reading_step(route.start, *route.path)

    def outcome(self, extents: Sequence[int]) -> Outcome[tuple[Route, Step]]:
        route = self.route(iter(extents))
        step = build_reading_step(route.start, *route.path)
        step.template = self
        return (route, step), (route.spec.shape,)


class _ResizedRoute(Route):
    """The route that is like another but for its base's extents. NumPy does not read it."""

    def __init__(self, recipe: _ViewRecipe, like: Route, start: Spec, step: Step) -> None:
        self._recipe, self.start, self.spec = recipe, start, step.specs[0]
        self.is_writable, self.is_excerpt = like.is_writable, is_excerpt(start, self.spec)
        self.is_small = self.suits_numpy = False
        self._reading_step, self._writing_steps = step, {}

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        return self._recipe.route(iter(self.start.shape)).path


_recipes = Recent[Hashable, _ViewRecipe](_RECIPES_KEPT)


def resized_route(base: Spec, name: Hashable) -> Route | None:
    """The route of the request that has this name, if a formula gives it."""
    recipe = _recipes.get((base.template, name))
    if recipe is None or (found := recipe.shortcut.find(base.shape)) is None:
        return None
    (like, step), shapes = found
    start = (
        base if base.template is like.start.template else like.start.template.made(iter(base.shape))
    )
    return _ResizedRoute(recipe, like, start, step.resized(base.shape, shapes, base.nbytes))


def note_request(base: Spec, name: Hashable, make: Maker, request: Any) -> None:
    """Note a request whose view NumPy will not read. If the size varies, derive a formula."""
    key = base.template, name
    recipe = _recipes.get(key) or _recipes.put(key, _ViewRecipe(base.template, make, request))
    recipe.shortcut.derive(base.shape, recipe.outcome)
