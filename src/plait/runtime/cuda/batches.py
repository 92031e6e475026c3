"""Work that needs no word from the host is put on the stream together, as a graph if it recurs."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from plait.runtime.cuda.device import Enqueue, Gpu

# A graph costs about as much to make as this many launches, and less to replay than one.
_LAUNCHES_BEFORE_CAPTURE = 16
_MOST_GRAPHS = 16


class QueuedWork:
    """A graph holds addresses. The pool hands out the same few again and again, so they recur."""

    def __init__(self, gpu: Gpu, work: Sequence[Enqueue], slots: Iterable[int]) -> None:
        """`slots` are all those whose addresses the work uses."""
        self._gpu, self._work = gpu, work
        self._addresses = operator.itemgetter(*sorted(set(slots)))
        # Both by addresses, oldest first.
        self._graphs: dict[Any, Any] = {}
        self._launches: dict[Any, int] = {}

    def run(self, frame: Sequence[int]) -> None:
        """Needs the GPU to be active."""
        key = self._addresses(frame)
        if (graph := self._graphs.get(key)) is not None:
            graph.launch(self._gpu.stream)
            return
        self._enqueue(frame, self._gpu.stream)
        earlier = self._launches.pop(key, 0)
        if earlier and earlier + len(self._work) >= _LAUNCHES_BEFORE_CAPTURE:
            _remember(self._graphs, key, self._gpu.capture(lambda s: self._enqueue(frame, s)))
        else:
            _remember(self._launches, key, earlier + len(self._work))

    def _enqueue(self, frame: Sequence[int], stream: Any) -> None:
        for enqueue in self._work:
            enqueue(frame, stream)


def _remember(table: dict[Any, Any], key: Any, value: Any) -> None:
    table[key] = value
    if len(table) > _MOST_GRAPHS:
        del table[next(iter(table))]
