"""Compiles a module for one device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.device_groups import Replication
from plait.driver.executable import Runner
from plait.errors import Location, PlaitError
from plait.ir import TOKEN, FunctionType, Module, TensorType, TupleType, Type
from plait.system import keep_interrupts, on_large_stack


def local_runner(module: Module, backend: str, donated: frozenset[int] = frozenset()) -> Runner:
    """Compile the default entry, whose shapes are static. It may overwrite `donated` arguments."""
    check_runnable(module)
    function = module.entry()
    if backend == "interpreter":
        from plait.interp import interpret

        return lambda arguments: interpret(module, function, arguments)
    if takes_only_tensors(function.type):
        return native_runner(module, backend, donated)
    return on_leaves(function.type, native_runner(module, backend, frozenset()))


def native_runner(
    module: Module, backend: str, donated: frozenset[int], devices: Replication | None = None
) -> Runner:
    """Compile to machine code that takes and gives tensors, for one device or for these."""
    keep_interrupts()

    def build() -> Runner:
        import plait.driver.images as images  # Even loading LLVM overflows the least stack.

        return images.load_image(images.image_of(module, backend, donated, devices))

    return build() if backend == "cuda" else on_large_stack(build)


def check_runnable(module: Module) -> None:
    """Raise a `PlaitError` for an unknown custom call, or an argument that nobody could pass."""
    if any(op.kind is hlo.CUSTOM_CALL for op in module.walk()):
        from plait.interp.custom_calls import check_custom_calls

        check_custom_calls(module)
    function = module.entry()
    _check_types(function.type.arguments + function.type.results, function.location)


def takes_only_tensors(type: FunctionType) -> bool:
    """Whether no argument or result is a tuple or a token."""
    return all(isinstance(t, TensorType) for t in type.arguments + type.results)


def on_leaves(type: FunctionType, flat: Runner) -> Runner:
    """A runner of this type, from one whose tuples are flattened and whose tokens are left out."""
    return lambda arguments: _nested(type.results, iter(flat(tuple(_leaves(arguments)))))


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
