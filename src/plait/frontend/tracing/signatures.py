"""Splits the arguments of a `jit` function into static values and the leaves that are traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from plait.errors import PlaitTypeError, PlaitValueError
from plait.frontend.lazy.nodes import Spec
from plait.frontend.tracing.trace import leaf_spec, mutable_scalars
from plait.frontend.tracing.trees import Structure, flatten_with_orders
from plait.ir.attributes import attribute_key
from plait.numpy.arguments import integers
from plait.numpy.arrays import Array

Slot = int | str  # An argument's position, or its keyword.
Choice = tuple[int | Iterable[int], str | Iterable[str]]  # Some positions and some names.


class Invocation(NamedTuple):
    """The arguments of one call."""

    static: tuple[tuple[Slot, Any], ...]
    slots: tuple[Slot, ...]  # Of the other arguments.
    arguments: list[Any]  # Those.
    structure: Structure  # Of that list.
    orders: Hashable  # Of the keys of the dicts in it.
    leaves: list[Any]
    donated: frozenset[int]  # Positions among the leaves.

    def specs(self) -> tuple[Spec, ...]:
        return tuple([x.node.spec if type(x) is Array else leaf_spec(x) for x in self.leaves])

    def key(self, specs: Iterable[Hashable]) -> Hashable:
        """A key that is equal for calls alike in all but their leaves, for which `specs` stand."""
        static = tuple([_static_key(slot, value) for slot, value in self.static])
        scalars = mutable_scalars(self.leaves)
        return static, self.slots, self.structure, self.orders, tuple(specs), scalars

    def apply(self, function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
        """Call `function` with other arguments in place of those that are not static."""
        given = dict(zip(self.slots, arguments, strict=True))
        given.update(self.static)
        keywords = {slot: value for slot, value in given.items() if isinstance(slot, str)}
        return function(*[given[i] for i in range(len(given) - len(keywords))], **keywords)


def _static_key(slot: Slot, value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise PlaitTypeError(
            f"the static argument {slot!r} must be hashable, and a {type(value).__name__} is not"
        ) from None
    # 1, 1.0 and True differ; so do 0.0 and -0.0.
    return slot, _types_in(value), attribute_key(value)


def _types_in(value: Any) -> tuple[Any, ...]:
    members = map(_types_in, value) if isinstance(value, tuple) else ()
    return type(value), *members


class Parameters:
    """Which of a function's parameters are static and which donated, by position and by name."""

    def __init__(self, function: Callable[..., Any], static: Choice, donated: Choice) -> None:
        self._parameters = _parameters_of(function)
        self._names = [p.name for p in self._parameters if p.kind < p.VAR_POSITIONAL]
        self._static, self._donated = self._slots(static), self._slots(donated)
        if both := self._static & self._donated:
            raise PlaitValueError(f"the argument {min(both, key=str)!r} is both static and donated")
        self.has_static = bool(self._static)

    def _slots(self, choice: Choice) -> set[Slot]:
        positions = integers(choice[0], "an argument's position")
        names = [choice[1]] if isinstance(choice[1], str) else choice[1]
        slots: set[Slot] = {*positions, *names}
        for slot in slots:
            if not self._exists(slot):
                raise PlaitValueError(
                    f"jit was told of an argument {slot!r} that the function lacks"
                )
        for position, name in enumerate(self._names):
            if position in slots or name in slots:
                slots |= {position, name}
        return slots

    def _exists(self, slot: Slot) -> bool:
        if isinstance(slot, str):
            return any(p.name == slot or p.kind is p.VAR_KEYWORD for p in self._parameters)
        is_open = any(p.kind is p.VAR_POSITIONAL for p in self._parameters)
        return is_open or -len(self._names) <= slot < len(self._names)

    def split(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Invocation:
        def is_in(slot: Slot, slots: set[Slot]) -> bool:
            return slot in slots or (isinstance(slot, int) and slot - len(arguments) in slots)

        given: dict[Slot, Any] = dict(enumerate(arguments))
        given.update(sorted(keywords.items()))
        static = [(slot, given.pop(slot)) for slot in list(given) if is_in(slot, self._static)]
        others = list(given.values())
        leaves, structure, orders = flatten_with_orders(others)
        donated: set[int] = set()
        if self._donated:
            for slot, span in zip(given, _spans(structure), strict=True):
                donated.update(span if is_in(slot, self._donated) else ())
        return Invocation(
            tuple(static), tuple(given), others, structure, orders, leaves, frozenset(donated)
        )

    def leaf_names(self, call: Invocation) -> list[str]:
        """For each leaf its parameter's name, numbered if the parameter has several."""
        names: list[str] = []
        known = dict(enumerate(self._names))
        for slot, span in zip(call.slots, _spans(call.structure), strict=True):
            name = slot if isinstance(slot, str) else known.get(slot, f"arg{slot}")
            names += [name] if len(span) == 1 else [f"{name}_{i}" for i in range(len(span))]
        return names


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions do not say.
        signature = inspect.signature(lambda *arguments, **keywords: None)
    return list(signature.parameters.values())


def _spans(structure: Structure) -> list[range]:
    """For each member of a list of trees, the positions of its leaves."""
    ends = accumulate([child.num_leaves for child in structure.children()], initial=0)
    return [range(start, stop) for start, stop in pairwise(ends)]
