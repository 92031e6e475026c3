"""Work that needs no word from the host is put on the stream together, as a graph if it recurs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from plait.runtime.cuda.device import Enqueue, Gpu

_FEWEST_IN_GRAPH = 4
_MOST_GRAPHS = 8


class Batch:
    """A graph holds addresses. The pool hands out the same few again and again, so they recur."""

    def __init__(self, gpu: Gpu, work: Sequence[Enqueue], slots: Iterable[int]) -> None:
        """`slots` are all those whose addresses the work uses."""
        self._gpu, self._work, self._slots = gpu, work, sorted(set(slots))
        # By addresses, oldest first. Those that have been seen only once have None.
        self._graphs: dict[tuple[int, ...], Any] = {}

    def run(self, frame: Sequence[int]) -> None:
        """Needs the GPU to be active."""
        if len(self._work) >= _FEWEST_IN_GRAPH and (graph := self._graph(frame)) is not None:
            graph.launch(self._gpu.stream)
        else:
            self._enqueue(frame, self._gpu.stream)

    def _graph(self, frame: Sequence[int]) -> Any:
        key, graph = tuple([frame[slot] for slot in self._slots]), None
        if key in self._graphs:
            graph = self._graphs.pop(key) or self._gpu.capture(lambda s: self._enqueue(frame, s))
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return graph

    def _enqueue(self, frame: Sequence[int], stream: Any) -> None:
        for enqueue in self._work:
            enqueue(frame, stream)
