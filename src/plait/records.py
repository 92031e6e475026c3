"""Frozen dataclasses that are quick to define and to make.

`dataclass(frozen=True)` compiles six methods for each class, a millisecond of every start, and
trebles the cost of making an instance. Here only `__init__` is compiled, and it is the type checker
that refuses assignments.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def unique_record(cls: type[T]) -> type[T]:
    """Each instance equals only itself."""
    _give_methods(cls, __repr__=_fields_text)
    return dataclass(eq=False, repr=False)(cls)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """Instances are equal if their classes and their fields are."""
    described: Any = unique_record(cls)
    names = [entry.name for entry in fields(described) if entry.compare]
    key = attrgetter(*names) if names else lambda _: ()

    def equals(self: T, other: object) -> bool:
        return self is other or (type(self) is type(other) and key(self) == key(other))

    _give_methods(cls, __eq__=equals, __hash__=lambda self: hash(key(self)))
    return cls


def _give_methods(cls: type, **methods: object) -> None:
    """A class's own methods stay."""
    for name, method in methods.items():
        if name not in vars(cls):
            setattr(cls, name, method)


def _fields_text(self: Any) -> str:
    shown = [f"{entry.name}={getattr(self, entry.name)!r}" for entry in fields(self) if entry.repr]
    return f"{type(self).__qualname__}({', '.join(shown)})"
