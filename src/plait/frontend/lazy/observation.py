"""Keeps symbolic extents inside plait: a user's code sees only true integers.

It may do anything with those, so each extent that it sees is pinned, and the function is traced
again when that one changes.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FrameType

from plait.frontend.lazy.traces import is_ours
from plait.ir.symbolic import example, plain


def shown_size(size: int, reader: FrameType) -> int:
    """An array's size, for the code that runs in this frame."""
    return size if is_ours(reader) else int(size)


def shown_shape(shape: tuple[int, ...], reader: FrameType) -> tuple[int, ...]:
    """An array's shape, for the code that runs in this frame. `x.shape[-1]` sees one extent."""
    if is_ours(reader):
        return shape
    axis = _axes_picked(reader.f_code).get(reader.f_lasti)
    if axis is None or not -len(shape) <= axis < len(shape):
        return tuple(map(plain, shape))
    plain(shape[axis])
    return tuple(map(example, shape))


@lru_cache(maxsize=256)
def _axes_picked(code: CodeType) -> dict[int, int]:
    """By its offset, each `.shape` that is at once indexed by a constant, and that constant."""
    steps = list(dis.get_instructions(code))
    return {
        load.offset: index.argval
        for load, index, use in zip(steps, steps[1:], steps[2:], strict=False)
        if (load.opname, load.argval) == ("LOAD_ATTR", "shape")
        and index.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and type(index.argval) is int
        and (use.opname == "BINARY_SUBSCR" or use.argrepr == "[]")
    }
