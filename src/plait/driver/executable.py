"""What `compile` returns, and the checks on the arrays that it is called with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitError, PlaitTypeError, PlaitValueError
from plait.ir import TOKEN, Function, Module, TensorType, TupleType, Type
from plait.ir.types import ELEMENT_OF_DTYPE

# Runs a program with no checks. It takes a tuple of C-contiguous arrays of exactly the arguments'
# types, and gives new arrays, which alias neither each other nor an argument that is not donated.
Runner = Callable[[tuple[Any, ...]], tuple[Any, ...]]

_SHAPES_KEPT = 64


class Executable:
    """A compiled function. Call it with NumPy arrays; it gives a tuple of results."""

    def __init__(
        self,
        function: Function,
        build: Callable[[tuple[Type, ...]], Runner],
        backend: str,
        module: Callable[[], Module],
    ) -> None:
        self._function, self.backend, self._module = function, backend, module
        self._checked = functools.partial(_checked, backend == "cuda")
        self._types = tuple([type.plain for type in function.type.arguments])
        self._names = [f"arg{index}" for index in range(len(self._types))]
        self._runner_for = functools.lru_cache(_SHAPES_KEPT)(build)
        is_static = all(type.is_static for type in function.type.arguments)
        self._only = build(self._types) if is_static else None

    @property
    def module(self) -> Module:
        """What it was compiled from. A saved program's is read only when it is asked for."""
        return self._module()

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        try:
            if len(arguments) != len(self._types):
                raise self._wrong_count(len(arguments))
            arrays = tuple(map(self._checked, arguments, self._types, self._names))
        except PlaitError as error:
            raise error.at(self._function.location) from None
        runner = self._only or self._runner_for(tuple(map(_type_of, arrays)))
        return runner(arrays)

    def _wrong_count(self, given: int) -> PlaitError:
        name, wanted = self._function.name, len(self._types)
        if given < wanted:
            problem = f"arg{given}, a {self._types[given]}, is missing"
        else:
            problem = f"arg{wanted} is one too many"
        return PlaitTypeError(f"@{name} takes {wanted} arguments, not {given}: {problem}")


def _checked(on_gpu: bool, argument: Any, wanted: Type, name: str) -> Any:
    """The argument as a runner takes it: an array, a tuple of arguments, or None for a token."""
    if isinstance(wanted, TupleType):
        if not isinstance(argument, (tuple, list)) or len(argument) != len(wanted.members):
            raise PlaitTypeError(f"{name} must be a tuple of type {wanted}")
        members = enumerate(zip(argument, wanted.members, strict=True))
        return tuple(_checked(on_gpu, a, member, f"{name}[{i}]") for i, (a, member) in members)
    if not isinstance(wanted, TensorType):
        return None
    stays = on_gpu and getattr(argument, "on_gpu", False)  # It is the result of an earlier call.
    try:
        array: NDArray[Any] = argument if stays else np.asarray(argument)
    except (TypeError, ValueError) as error:
        raise PlaitTypeError(f"{name} is not an array: {error}") from None
    dtype = wanted.element.dtype
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise PlaitTypeError(f"{name} has dtype {array.dtype}, but {wanted} needs {dtype}")
    if array.shape != wanted.shape and not wanted.admits(wanted.with_shape(array.shape)):
        raise PlaitValueError(f"{name} has shape {array.shape}, which does not fit {wanted}")
    return array if stays else np.asarray(array, dtype, order="C")


def _type_of(argument: Any) -> Type:
    if isinstance(argument, tuple):
        return TupleType(tuple(map(_type_of, argument)))
    if argument is None:
        return TOKEN
    return TensorType(argument.shape, ELEMENT_OF_DTYPE[argument.dtype])
