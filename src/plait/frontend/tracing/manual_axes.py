"""The axes of the `shard_map`s whose functions are being traced."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from plait.errors import PlaitValueError
from plait.frontend.lazy.traces import current

if TYPE_CHECKING:
    from plait.dialects import sdy
    from plait.numpy.arrays import Array


class ManualAxis(NamedTuple):
    mesh: sdy.Mesh
    coordinate: Array  # This device's, as a traced array of shape (1,).
    check_vma: bool


manual_axes: ContextVar[Mapping[str, ManualAxis]] = ContextVar(
    "manual_axes", default=MappingProxyType({})
)


@contextmanager
def made_manual(axes: Mapping[str, ManualAxis]) -> Iterator[None]:
    token = manual_axes.set({**manual_axes.get(), **axes})
    was_manual, current.is_manual = current.is_manual, True
    try:
        yield
    finally:
        current.is_manual = was_manual
        manual_axes.reset(token)


def manual_axes_key() -> Hashable:
    """A key for the open manual axes. A cached trace needs it, since it may read their sizes."""
    return tuple([(name, axis.mesh, axis.check_vma) for name, axis in manual_axes.get().items()])


def checked_axes() -> tuple[str, ...]:
    """The manual axes along which a derivative counts the equal copies of a value once."""
    return tuple([name for name, axis in manual_axes.get().items() if axis.check_vma])


def require_free(mesh: sdy.Mesh, names: Iterable[str]) -> None:
    """Raise unless the axes can split an array: in a `shard_map`, only its mesh's others can."""
    manual = manual_axes.get()
    for name in names:
        if name in manual:
            raise PlaitValueError(f'axis "{name}" is already manual in an enclosing shard_map')
        if any(axis.mesh != mesh for axis in manual.values()):
            raise PlaitValueError(f'axis "{name}" is of another mesh than the enclosing shard_map')
