"""Gives a module that has dynamic dimensions a runner for each set of shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from plait.driver.executable import Runner
from plait.driver.families import Families, Family
from plait.driver.shortcuts import Outcome, Shortcut
from plait.ir import Module, TensorType, TupleType, Type
from plait.opt.specialise import specialise


class DynamicModule:
    """Its first shapes get their own program. Later ones share a few, and skip `specialise`."""

    def __init__(self, module: Module, backend: str) -> None:
        self._module, self._backend = module, backend
        self._families = Families()
        self._shortcut = Shortcut[Family]()

    def runner(self, types: tuple[Type, ...]) -> Runner:
        """The runner for arguments of these static types."""

        def prepare(given: list[int]) -> Outcome[Family]:
            module = specialise(self._module, _with_extents(types, iter(given)))
            return self._families.find(module, self._backend)

        extents = _extents_in(types)
        family, numbers = self._shortcut.find(extents) or self._shortcut.learn(extents, prepare)
        return family.runner(numbers)


def _extents_in(types: Iterable[Type]) -> list[int]:
    extents: list[int] = []
    for type in types:
        if isinstance(type, TensorType):
            extents += type.shape
        elif isinstance(type, TupleType):
            extents += _extents_in(type.members)
    return extents


def _with_extents(types: Iterable[Type], extents: Iterator[int]) -> tuple[Type, ...]:
    def resized(type: Type) -> Type:
        if isinstance(type, TensorType):
            return type.with_shape([next(extents) for _ in type.shape])
        if isinstance(type, TupleType):
            return TupleType(_with_extents(type.members, extents))
        return type

    return tuple(map(resized, types))
