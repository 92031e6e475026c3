"""Gives a module that has dynamic dimensions a runner for each set of shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from plait.driver.executable import Executable, Runner
from plait.driver.families import Families, Family
from plait.driver.shortcuts import Outcome, Shortcut
from plait.ir import Module, TensorType, TupleType, Type
from plait.opt.specialise import specialise

Extents = tuple[int, ...]  # The shapes of all of a call's arguments, one after another.

_MOST_NOTED = 64  # Calls that compiled. It is more than a `Family` keeps programs for.


class DynamicExecutable(Executable):
    """A function that is compiled as it is called, and can say which calls those were."""

    def __init__(self, module: Module, backend: str) -> None:
        self._programs = _Programs(module, backend)
        super().__init__(module.entry(), self._programs.runner, backend, lambda: module)

    @property
    def compiled_for(self) -> tuple[Extents, ...]:
        """The calls that had to compile, in order."""
        return tuple(self._programs.compiled_for)

    def compile_for(self, calls: Iterable[Extents]) -> None:
        """Compile what these calls would, and run nothing."""
        for extents in calls:
            self._runner_for(_with_extents(self._types, iter(extents)))


class _Programs:
    """The first shapes get their own program. Later ones share a few, and skip `specialise`."""

    def __init__(self, module: Module, backend: str) -> None:
        self._module, self._backend = module, backend
        self._families = Families()
        self._shortcut = Shortcut[Family]()
        self.compiled_for: list[Extents] = []

    def runner(self, types: tuple[Type, ...]) -> Runner:
        """The runner for arguments of these static types."""

        def prepare(given: list[int]) -> Outcome[Family]:
            module = specialise(self._module, _with_extents(types, iter(given)))
            return self._families.find(module, self._backend)

        extents = _extents_in(types)
        family, numbers = self._shortcut.find(extents) or self._shortcut.learn(extents, prepare)
        if known := family.known_runner(numbers):
            return known
        runner = family.runner(numbers)
        if len(self.compiled_for) < _MOST_NOTED:
            self.compiled_for.append(tuple(extents))
        return runner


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
