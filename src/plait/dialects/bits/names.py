"""Turns the names of values, which are only hints, into distinct identifiers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable


def is_chosen(hint: str) -> bool:
    """Whether it is a name of the user's, and not one like `add.7` that fits only that op."""
    return bool(hint) and "." not in hint


def identifier(hint: str) -> str:
    """The hint in ASCII letters, digits and underscores."""
    name = re.sub(r"\W", "_", hint, flags=re.ASCII)
    return name if name and not name[0].isdigit() else f"_{name}"


class Namespace:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._clashes: Counter[str] = Counter()

    def is_free(self, name: str) -> bool:
        return name == identifier(name) and name not in self._taken

    def claim(self, hint: str) -> str:
        """A new identifier: the hint itself if it is free, and else with a suffix."""
        name = stem = identifier(hint)
        while name in self._taken:
            self._clashes[stem] += 1
            name = f"{stem}__{self._clashes[stem]}"
        self._taken.add(name)
        return name
