"""Keeps symbolic extents inside plait: a user's code sees only true integers.

It may do anything with those, so an extent that it reads is pinned, and the function is traced
again when that one changes. The exception is code such as `total / x.shape[-1]`, whose bytecode
shows that the integer goes only to some operators (`length_uses.py`). Each of those is *awaited*.
If its left operand is an array, that *claims* the symbolic number in place of the integer. If one
is never claimed, the integer went somewhere else, and is pinned after all.
"""

from __future__ import annotations

from collections.abc import Sequence
from opcode import opmap
from types import FrameType
from typing import Any, NamedTuple

from plait.frontend.lazy.length_uses import Use, uses_of_lengths
from plait.frontend.lazy.nodes import Spec
from plait.frontend.lazy.traces import Trace, current, is_ours
from plait.ir.symbolic import Symbolic, example, plain


class _Awaited(NamedTuple):
    trace: Trace
    extent: Symbolic
    use: Use


# By the frame that is to apply the operator, and the operator's offset. It is nearly always empty.
awaited: dict[tuple[FrameType, int], _Awaited] = {}


def shown_shape(shape: tuple[int, ...], reader: FrameType) -> tuple[int, ...]:
    """An array's shape, for the code that runs in this frame."""
    return shape if _is_read_by_plait(reader) else _shown("shape", shape, reader)


def shown_size(size: int, reader: FrameType) -> int:
    """An array's size, for the code that runs in this frame."""
    return size if _is_read_by_plait(reader) else _shown("size", [size], reader)[0]


def shown_length(length: int, reader: FrameType) -> int:
    """What `len` gives the code that runs in this frame."""
    is_builtin = "len" not in reader.f_globals
    return _shown("len", [length], reader)[0] if is_builtin else int(length)


def claimed(left: Spec, caller: FrameType) -> Any:
    """The symbolic twin of the right operand of the operator that this frame is applying, or None.

    A Python number on the left claims nothing, since its operators look at the other's value.
    """
    if left.weak or (found := awaited.pop((caller, _offset(caller)), None)) is None:
        return None
    return found.use.operand(found.extent)


def pin_unclaimed() -> None:
    """Pin each extent that the open trace has shown, and that an array has failed to claim."""
    for key, (trace, extent, _) in awaited.copy().items():
        if trace is current.trace:
            extent.pinned()
            del awaited[key]


def _shown(source: str, extents: Sequence[int], reader: FrameType) -> tuple[int, ...]:
    """The true integers. Each is pinned, unless all its uses are known and can be awaited."""
    trace = current.trace
    uses = None if is_ours(reader) else uses_of_lengths(reader.f_code, _offset(reader), source)
    if trace is None or uses is None:
        return tuple(map(plain, extents))
    for axis, extent in enumerate(extents):
        found = uses.get(axis, uses.get(axis - len(extents), ()))
        if found is None:
            plain(extent)
        elif isinstance(extent, Symbolic):
            awaited.update({(reader, use.offset): _Awaited(trace, extent, use) for use in found})
    return tuple(map(example, extents))


def _is_read_by_plait(reader: FrameType) -> bool:
    """Whether plait's own code names the attribute. It may instead call a user's `attrgetter`."""
    return is_ours(reader) and reader.f_code.co_code[_offset(reader)] == opmap["LOAD_ATTR"]


def _offset(frame: FrameType) -> int:
    """Where the frame's present instruction starts. Python may point at the caches after it."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    while code[offset] == opmap["CACHE"]:
        offset -= 2
    return offset
