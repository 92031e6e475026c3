"""A table of limited size, for caches whose entries are put in by hand."""

from __future__ import annotations

from collections import deque
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """Keeps the keys that were put in last. Unlike an `OrderedDict`, threads may share it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._order: deque[K] = deque()

    def put(self, key: K, value: V) -> V:
        count, self[key] = len(self), value
        if len(self) != count:
            self._order.append(key)
        if len(self._order) > self._most:
            self.pop(self._order.popleft(), None)
        return value

    def clear(self) -> None:
        super().clear()
        self._order.clear()
