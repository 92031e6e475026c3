"""Evaluates old summaries: small pending values, such as sums, that keep large ones alive.

`energies.append(xp.sum(u**2))` makes a small graph on each trip of a loop. None is heavy enough to
be cut, yet together they hold every `u` that there has been.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from plait.errors import PlaitError
from plait.lazy.cuts import cut
from plait.lazy.nodes import UNKNOWABLE, Node

_MOST_BYTES = 256 << 20
_ALWAYS_LEFT = 8  # However large their operands, the newest may yet fuse with their users.

_waiting: deque[tuple[Callable[[], Node | None], int]] = deque()
_bytes = 0  # Of the operands of all that are waiting. A race only blurs an estimate.


def note_summary(find: Callable[[], Node | None], operand_bytes: int) -> None:
    """`find` gives the summary for as long as it is wanted, and does not keep it alive."""
    global _bytes
    _waiting.append((find, operand_bytes))
    _bytes += operand_bytes
    while _bytes > _MOST_BYTES and len(_waiting) > _ALWAYS_LEFT:
        find, released = _waiting.popleft()
        _bytes -= released
        oldest = find()
        if oldest is not None and oldest.value is None and oldest.weight != UNKNOWABLE:
            with suppress(PlaitError):  # A check that fails is for whoever reads the summary.
                cut(oldest)
