"""Hash-consing: equal things are one object, so comparing and hashing them takes no time."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    """A metaclass. Calling a class again with equal arguments gives the same instance."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        instance = _instances.get(key)
        if instance is None:
            instance = _instances.setdefault(key, super().__call__(*fields))
        return instance
