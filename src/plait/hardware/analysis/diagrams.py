"""Binary decision diagrams: boolean functions in a form where equal functions are identical."""

from __future__ import annotations

import functools
from collections.abc import Iterable

FALSE, TRUE = 0, 1
_LAST = 1 << 62  # The rank of the two constants, after every variable's.


class TooLarge(Exception):
    """The diagrams outgrew their budget."""


class Diagrams:
    """A function is the number of a node. Variables of lower rank are tested first."""

    def __init__(self, steps: int, variables: int) -> None:
        self._steps, self._variables = steps, variables
        self._nodes = [(_LAST, FALSE, FALSE), (_LAST, TRUE, TRUE)]  # Rank, if clear, if set.
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._choices: dict[tuple[int, int, int], int] = {}

    def variable(self, rank: int) -> int:
        self._variables -= 1  # `choose` recurses once for each.
        if self._variables < 0:
            raise TooLarge
        return self._node(rank, FALSE, TRUE)

    def choose(self, condition: int, if_true: int, if_false: int) -> int:
        if condition == TRUE or if_true == if_false:
            return if_true
        if condition == FALSE:
            return if_false
        key = condition, if_true, if_false
        if key not in self._choices:
            if len(self._choices) > self._steps:
                raise TooLarge
            rank = min([self._nodes[function][0] for function in key])
            when_clear, when_set = zip(*[self._cofactors(f, rank) for f in key], strict=True)
            self._choices[key] = self._node(rank, self.choose(*when_clear), self.choose(*when_set))
        return self._choices[key]

    def invert(self, function: int) -> int:
        return self.choose(function, FALSE, TRUE)

    def differ(self, first: int, second: int) -> int:
        return self.choose(first, self.invert(second), second)

    def all(self, functions: Iterable[int]) -> int:
        return functools.reduce(lambda a, b: self.choose(a, b, FALSE), functions, TRUE)

    def any(self, functions: Iterable[int]) -> int:
        return functools.reduce(lambda a, b: self.choose(a, TRUE, b), functions, FALSE)

    def _cofactors(self, function: int, rank: int) -> tuple[int, int]:
        tested, when_clear, when_set = self._nodes[function]
        return (when_clear, when_set) if tested == rank else (function, function)

    def _node(self, rank: int, when_clear: int, when_set: int) -> int:
        if when_clear == when_set:
            return when_clear
        node = rank, when_clear, when_set
        if node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers[node]
