"""Compiles a module for one device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from plait.dialects import stablehlo as hlo
from plait.driver.executable import Runner
from plait.errors import Location, PlaitError
from plait.ir import TOKEN, Module, TensorType, TupleType, Type
from plait.system import keep_interrupts, on_large_stack


def local_runner(module: Module, backend: str, donated: frozenset[int] = frozenset()) -> Runner:
    if any(op.kind is hlo.CUSTOM_CALL for op in module.walk()):
        from plait.interp.custom_calls import check_custom_calls

        check_custom_calls(module)
    function = module.entry()
    _check_types(function.type.arguments + function.type.results, function.location)
    if backend == "interpreter":
        from plait.interp import interpret

        return lambda arguments: interpret(module, function, arguments)
    keep_interrupts()
    if backend == "cuda":
        from plait.driver.cuda import cuda_runner as flat_runner
    else:
        flat_runner = _cpu_runner

    type = function.type
    if all(isinstance(t, TensorType) for t in type.arguments + type.results):
        return flat_runner(module, donated)
    flat = flat_runner(module, frozenset())
    return lambda arguments: _nested(type.results, iter(flat(tuple(_leaves(arguments)))))


def _cpu_runner(module: Module, donated: frozenset[int]) -> Runner:
    def build() -> Runner:
        from plait.driver.cpu import cpu_runner  # Even loading LLVM overflows the least stack.

        return cpu_runner(module, donated)

    return on_large_stack(build)


def _check_types(types: Iterable[Type], location: Location | None) -> None:
    for type in types:
        if isinstance(type, TupleType):
            _check_types(type.members, location)
        elif not isinstance(type, TensorType) and type != TOKEN:
            message = f"only tensors, tuples and tokens can be passed, not {type}"
            raise PlaitError(message, location)


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _leaves(value)
        elif value is not None:
            yield value


def _nested(types: Iterable[Type], leaves: Iterator[Any]) -> tuple[Any, ...]:
    def take(type: Type) -> Any:
        if isinstance(type, TupleType):
            return _nested(type.members, leaves)
        return next(leaves) if isinstance(type, TensorType) else None

    return tuple([take(type) for type in types])
