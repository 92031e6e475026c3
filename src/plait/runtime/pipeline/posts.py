"""Two ways to carry arrays between stages: from thread to thread, and from rank to rank."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any

from plait.ir import TensorType
from plait.runtime import buffers, mpi
from plait.runtime.devices import Array

_TAG = 1  # Collectives inside a stage use 0. Ranks post in one order, so one tag is enough.


class Closed(Exception):
    """Raised in a stage that waits for what will never come, since another stage has failed."""


class ThreadPost:
    """Carries arrays between the threads of one process, without a copy."""

    def __init__(self) -> None:
        self._arrived: dict[Hashable, Array] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    def send(self, key: Hashable, array: Array, rank: int) -> None:
        with self._changed:
            self._arrived[key] = array
            self._changed.notify_all()

    def take(self, key: Hashable) -> Array:
        with self._changed:
            self._changed.wait_for(lambda: key in self._arrived or self._is_closed)
            if self._is_closed:
                raise Closed
            return self._arrived.pop(key)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class RankPost:
    """Carries arrays between ranks, without blocking. One thread uses it."""

    def __init__(self) -> None:
        self._job, self._me = mpi.job(), mpi.process_index()
        self._incoming: dict[Hashable, tuple[Array, list[Any]]] = {}
        self._sending: list[Any] = []  # Each request keeps its array alive.

    def send(self, key: Hashable, array: Array, rank: int) -> None:
        if rank == self._me:
            self._incoming[key] = array, []
        else:
            self._sending.append(self._job.send(array, rank, _TAG))
            self._sending = [request for request in self._sending if not request.Test()]

    def expect(self, key: Hashable, type: TensorType, rank: int) -> None:
        array = buffers.empty(type.shape, type.element.dtype)
        self._incoming[key] = array, [self._job.receive(array, rank, _TAG)]

    def take(self, key: Hashable) -> Array:
        array, requests = self._incoming.pop(key)
        self._job.wait(requests)
        return array

    def flush(self) -> None:
        self._job.wait(self._sending)


Post = ThreadPost | RankPost
