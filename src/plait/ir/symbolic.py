"""Numbers that remember how they were computed, so that one run of some code can stand for many.

Code that is given a `SymbolicInt` in place of a length runs as usual, on its example value. Each
sum or product is written down, and each comparison leaves a *guard*. What was written down becomes
a `Formula`, which gives the same code's results for other lengths without running it:

>>> derivation = Derivation()
>>> (n,) = derivation.inputs([1000], varying={0})
>>> formula = derivation.formula([(n - 2) // 2 if n > 500 else 0])
>>> formula([2000]), formula([400])
((999,), None)

Nothing is guessed. These are not subclasses of `int` and `float`, so whatever needs the true number
has to ask for it, as `range(n)` and `f"{n}"` do. That *pins* it: the formula then serves that one
value. They last only while plait's own code runs. A program is compiled for an `Extent`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.attributes import Dense
from plait.ir.types import TensorType, element_of

# Gives a derivation's outputs for some inputs, or None if they break one of its guards.
Formula = Callable[[Sequence[int]], tuple[Any, ...] | None]

# No symbolic integer has these values, since code looks for them in sets and tables.
ALWAYS_PLAIN = (-1, 0, 1)

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_is_refused = ContextVar("is_refused", default=False)


class Derivation:
    """The arithmetic that has been done on some inputs, and the guards under which it holds."""

    def __init__(self) -> None:
        self.has_failed = False  # Whether it raised its own error, which the code may have caught.
        self._count = 0  # Of the inputs.
        self._varying: list[str] = []
        self._names: dict[str, str] = {}  # Of each expression that has been computed.
        self._limits: dict[str, tuple[float, float]] = {}  # Guards, as a range for an integer.
        self._guards: dict[str, None] = {}  # The others.

    def inputs(self, numbers: Sequence[float], varying: Container[int]) -> list[Any]:
        """The numbers, of which those at the `varying` positions are now symbolic."""
        self._count, given = len(numbers), list[Any](numbers)
        for position, number in enumerate(numbers):
            if position in varying and number not in ALWAYS_PLAIN:
                kind = SymbolicInt if type(number) is int else SymbolicFloat
                given[position] = kind(self, f"n{position}", 0, number)
                self._varying.append(f"n{position}")
            else:
                self.limit(f"n{position}", number, number)
        return given

    @property
    def is_general(self) -> bool:
        """Whether some symbolic input is not pinned. If all are, a formula is of no use."""
        return any(operator.lt(*self._limits.get(name, (0, 1))) for name in self._varying)

    def formula(self, outputs: Iterable[Any]) -> Formula:
        """The function that gives these outputs: numbers, constants, or tuples of them.

        An output that is not symbolic is given as it is, and a `SymbolicDense` as its bytes.
        """
        known: dict[str, Any] = {"asarray": np.asarray, "inf": math.inf, "nan": math.nan}

        def source(output: Any) -> str:
            if type(output) is tuple:
                return f"({''.join([source(item) + ', ' for item in output])})"
            if type(output) is SymbolicDense:
                return f"asarray({source(output.number)}, {source(output.dtype)}).tobytes()"
            if type(output) is int or (isinstance(output, Symbolic) and output.owner is self):
                return _source(output)
            known[name := f"k{len(known)}"] = plain(output)
            return name

        result = source(tuple(outputs))
        limits = [_within(name, *ends) for name, ends in self._limits.items()]
        lines = [
            f"[{', '.join(f'n{position}' for position in range(self._count))}] = numbers",
            *[f"{name} = {expression}" for expression, name in self._names.items()],
            f"if {' and '.join([*limits, *self._guards, 'True'])}: return {result}",
        ]
        body = "\n  ".join(lines)
        exec(f"def formula(numbers):\n try:\n  {body}\n except ArithmeticError: pass", known)
        formula: Formula = known["formula"]
        return formula

    def computed(self, expression: str, value: float) -> Symbolic:
        """The number that a Python expression gives. It is `value` for the example."""
        name = self._names.setdefault(expression, f"t{len(self._names)}")
        return (SymbolicInt if type(value) is int else SymbolicFloat)(self, name, 0, value)

    def limit(self, name: str, low: float, high: float) -> None:
        """Add the guard that an integer is from `low` to `high`."""
        least, most = self._limits.get(name, (low, high))
        self._limits[name] = max(low, least), min(high, most)

    def guard(self, condition: str) -> None:
        self._guards[condition] = None


def _within(name: str, low: float, high: float) -> str:
    """The condition that a name is in a range. An infinite end is left out, being slow to test."""
    if low == high:
        return f"{name} == {low}"
    return f"{low} <= " * (low > -math.inf) + name + f" <= {high}" * (high < math.inf)


def _arithmetic(sign: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's plain and reflected methods."""

    def apply(symbol: Symbolic, x: Any, y: Any) -> Any:
        if not (symbol.goes_with(x) and symbol.goes_with(y)):
            is_number = all(isinstance(z, (Symbolic, int, float, np.generic)) for z in (x, y))
            return function(plain(x), plain(y)) if is_number else NotImplemented
        value = function(example(x), example(y))
        if type(value) is not int or (result := _simplified(sign, x, y)) is None:
            result = symbol.owner.computed(f"{_source(x)} {sign} {_source(y)}", value)
        return plain(result) if type(value) is int and value in ALWAYS_PLAIN else result

    return lambda self, other: apply(self, self, other), lambda self, other: apply(
        self, other, self
    )


def _simplified(sign: str, x: Any, y: Any) -> Any:
    """An operation on integers, if its result needs no name of its own. Otherwise None."""
    if type(x) is int and sign in ("+", "*"):
        x, y = y, x
    if type(y) is not int:
        is_distance = sign == "-" and type(x) is not int and x.name == y.name
        return x.offset - y.offset if is_distance else None
    if sign in ("+", "-"):
        step = y if sign == "+" else -y
        return SymbolicInt(x.owner, x.name, x.offset + step, x.example + step)
    if y == 1:
        return 0 if sign == "%" else x
    return 0 if y == 0 else None


def _comparison(sign: str, function: Callable[[Any, Any], bool]) -> Any:
    def compare(self: Symbolic, other: Any) -> Any:
        if not self.goes_with(other):
            is_number = isinstance(other, (Symbolic, int, float, np.generic))
            return function(self.pinned(), plain(other)) if is_number else NotImplemented
        outcome = function(self.example, example(other))
        self.keep(sign if outcome else _OPPOSITES[sign], other)
        return outcome

    return compare


class Symbolic:
    """A number that is `example` in this run, and in any run is a named value plus an offset."""

    __slots__ = ("example", "name", "offset", "owner")

    def __init__(self, owner: Derivation, name: str, offset: int, example: Any) -> None:
        self.owner = owner
        self.name = name
        self.offset = offset
        self.example = example

    def goes_with(self, other: Any) -> bool:
        """Whether a formula can hold arithmetic on the two."""
        is_ours = isinstance(other, Symbolic) and other.owner is self.owner
        return is_ours or type(other) in (int, float)

    def keep(self, sign: str, other: Any) -> None:
        """Add the guard that this comparison, which is true now, stays so."""
        self.owner.guard(f"{_source(self)} {sign} {_source(other)}")

    def pinned(self) -> Any:
        """The true number, with the guard that it stays the same."""
        self.keep("==", self.example)
        return self.example

    __add__, __radd__ = _arithmetic("+", operator.add)
    __sub__, __rsub__ = _arithmetic("-", operator.sub)
    __mul__, __rmul__ = _arithmetic("*", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __pow__(self, other: Any) -> Any:
        if type(other) is float and self > 0:  # So the power is a float in every run.
            return self.owner.computed(f"{_source(self)} ** {_source(other)}", self.example**other)
        return self.pinned() ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** self.pinned()

    def __neg__(self) -> Any:
        return -1 * self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.pinned(), dtype)

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __format__(self, specification: str) -> str:
        return format(self.pinned(), specification)

    def __getattr__(self, name: str) -> Any:
        """The methods of the true number, such as `bit_length`."""
        getattr(self.example, name)  # If it has no such thing, nothing need be pinned.
        return getattr(self.pinned(), name)

    def __hash__(self) -> int:
        """Unlike the true number's, so that no cache gives a symbolic result for a plain key.

        So a set never finds that it equals a plain number. For those that are `ALWAYS_PLAIN` a
        guard makes that right, and for the others there is `distinct`.
        """
        if _is_refused.get():
            self.owner.has_failed = True
            raise TypeError("a symbolic number is where a formula cannot follow it")
        if type(self.example) is int:
            self.keep(*((">", 1) if self.example > 0 else ("<", -1)))
        return hash((self.example, id(self.owner)))


class SymbolicInt(Symbolic):
    __slots__ = ()

    def keep(self, sign: str, other: Any) -> None:
        if type(other) is not int:
            if type(other) is not SymbolicInt or other.name != self.name:
                super().keep(sign, other)
            return
        if sign == "!=" and abs(other) > 1:  # Either side of it will do.
            super().keep(sign, other)
            return
        if sign == "!=":
            sign = ">" if self.example > other else "<"
        bound = other - self.offset + {">": 1, "<": -1}.get(sign, 0)
        low, high = -math.inf if "<" in sign else bound, math.inf if ">" in sign else bound
        self.owner.limit(self.name, low, high)

    def __index__(self) -> int:
        return int(self)


class SymbolicFloat(Symbolic):
    __slots__ = ()


class SymbolicDense(Dense):
    """A scalar constant whose number is symbolic. To look at its element pins that."""

    __slots__ = ("dtype", "number")

    def __init__(self, number: Any, dtype: np.dtype[Any]) -> None:
        self.number = number
        self.dtype = dtype

    @property
    def array(self) -> NDArray[Any]:  # type: ignore[override]
        return np.asarray(self.number.pinned(), self.dtype)

    @property
    def type(self) -> TensorType:
        return TensorType((), element_of(self.dtype))

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return hash(self.number)


def plain(number: Any) -> Any:
    """A symbolic number's true value, which pins it. Anything else is given back as it is."""
    return number.pinned() if isinstance(number, Symbolic) else number


def distinct(numbers: Iterable[int]) -> list[int]:
    """The different numbers, in order. A set would not find that a symbolic one equals another."""
    return [number for number, _ in groupby(sorted(numbers))]


def examples(outputs: Any, derivation: Derivation | None) -> Any:
    """What the derivation's formula gives in this run. The numbers of any other are pinned."""
    if type(outputs) is tuple:
        return tuple([x if type(x) is int else examples(x, derivation) for x in outputs])
    if type(outputs) is SymbolicDense:
        return np.asarray(examples(outputs.number, derivation), outputs.dtype).tobytes()
    is_ours = isinstance(outputs, Symbolic) and outputs.owner is derivation
    return outputs.example if is_ours else plain(outputs)


def refuse_symbolic(value: Hashable) -> None:
    """Raise if a symbolic number is anywhere in a value. Hashing that visits every part of it."""
    token = _is_refused.set(True)
    try:
        hash(value)
    finally:
        _is_refused.reset(token)


def example(number: Any) -> Any:
    """The number in this run, with no guard. It must not decide what is computed."""
    return number.example if isinstance(number, Symbolic) else number


def _source(number: Any) -> str:
    if not isinstance(number, Symbolic):
        return f"({number!r})"
    return f"({number.name} + {number.offset})" if number.offset else number.name
