"""Makes one module that stands for several which differ only in their numbers.

Given the numbers of `mean(x[1:])` for 1,000 elements and for 1,200, it finds that

    the extent (1000, 1200)    is a new length, n
    the limit (1000, 1200)     is n again, and the slice's type rule gives n - 1
    the divisor (999., 1199.)  has to be an argument

That is a guess, since two numbers may move together by chance. So it comes with a `Pattern`, which
accepts a later call only if the guess gives every one of that call's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from operator import itemgetter, le
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.errors import PlaitError
from plait.index.extents import Extent, Length, UndecidedError, evaluator, least
from plait.ir import DYNAMIC, Module, Op, Rebuilder, Region, Signature, TensorType, Type, Value
from plait.ir.symbolic import plain
from plait.ir.types import I64, ElementType
from plait.opt.outlines import (
    CONTROL_FLOW,
    NUMBERED,
    OUTLIER_HINT,
    Numbers,
    free_constants,
    lists_extents,
    map_integers,
)
from plait.opt.unknowns import Column, Unknowns

# The ops whose results' extents no type rule gives.
_DECLARING = (hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.IOTA, hlo.RNG_BIT_GENERATOR)
_LARGEST_FACTOR = 8  # Of those tried in `a * n + b` and `(n + b) // a`.
_LARGEST_MODULUS = 64  # Of those tried in `n = modulus * q + r`.
_MOST_REBUILDS = 24  # For one module. Each settles one range, or tries one more modulus.


class Source(NamedTuple):
    """Where a length comes from: the number at `position`, divided by `modulus`."""

    position: int
    modulus: int


class _Passed(NamedTuple):
    """In place of a formula: the number at this position, whatever it is."""

    position: int


class Pattern:
    """The calls that a general module serves, and what each must give it."""

    def __init__(
        self, sources: dict[Length, Source], formulas: Sequence[Any], scalars: dict[int, Value]
    ) -> None:
        self.lengths = tuple(sources)
        self._sources = tuple(sources.values())
        self._scalars = [(n, value.tensor.element.dtype) for n, value in scalars.items()]
        extents = list(dict.fromkeys(x for x in formulas if isinstance(x, Extent)))
        self._fixed = tuple(dict.fromkeys(x for x in formulas if type(x) in (int, bytes)))
        self._evaluate = evaluator(self.lengths, extents)
        self._tops = evaluator(self.lengths, [length.high for length in self.lengths])
        # Into a table of the extents' values, the fixed numbers and the call's own numbers.
        places = {formula: place for place, formula in enumerate([*extents, *self._fixed])}
        picks = [len(places) + x.position if type(x) is _Passed else places[x] for x in formulas]
        self._expected = itemgetter(*picks) if len(picks) > 1 else lambda table: (table[picks[0]],)

    def sizes_in(self, numbers: Numbers) -> tuple[int, ...] | None:
        """A size for each length, if the module at those sizes has exactly these numbers."""
        sizes = tuple([numbers[position] // modulus for position, modulus in self._sources])
        table = self._evaluate(*sizes) + self._fixed + numbers
        is_match = self._expected(table) == numbers and all(map(le, sizes, self._tops(*sizes)))
        return sizes if is_match else None

    def scalars_in(self, numbers: Numbers) -> tuple[NDArray[Any], ...]:
        """The arguments that the module takes after the call's own."""
        return tuple([_scalar(numbers[position], dtype) for position, dtype in self._scalars])


def _scalar(number: int | bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ndarray((), dtype, number) if type(number) is bytes else np.array(number, dtype)


def generalise(module: Module, samples: Sequence[Numbers]) -> tuple[Module, Pattern] | None:
    """A module of this one's skeleton that fits the last sample, and is meant to fit the others.

    What varies becomes a length or a scalar argument. None means that no guess passed the type
    rules.
    """
    columns = list(zip(*samples, strict=True))
    choices = _moduli(columns)
    unknowns = Unknowns(next(choices))
    for _ in range(_MOST_REBUILDS):
        generaliser = _Generaliser(columns, unknowns)
        try:
            return generaliser.module(module), generaliser.pattern()
        except UndecidedError as error:
            if any(map(unknowns.settle, error.differences)):
                continue
        except PlaitError:  # As for `x[::2] + x[1::2]`, until the length is known to be even.
            pass
        if (modulus := next(choices, None)) is None:
            break
        unknowns = Unknowns(modulus)
    return None


def with_numbers(module: Module, numbers: Numbers) -> Module:
    """The static module that has this one's skeleton and these numbers."""
    return _Generaliser(list(zip(numbers)), Unknowns(1)).module(module)


def _moduli(columns: Sequence[Column]) -> Iterator[int]:
    """1, and then each number of which some column takes only steps."""
    steps = {math.gcd(*_steps(column)) for column in set(columns) if type(column[0]) is int}
    yield 1
    for modulus in range(2, _LARGEST_MODULUS + 1):
        if any(step and not step % modulus for step in steps):
            yield modulus


def _steps(column: Column) -> Column:
    """How far each sample's number is from the last one's."""
    return tuple([number - column[-1] for number in column])


def _varies(column: Column) -> bool:
    return column.count(column[-1]) < len(column)


class _Generaliser(Rebuilder[TensorBuilder]):
    """Rebuilds a module, taking its numbers from the columns in the order of `outline_of`."""

    def __init__(self, columns: Sequence[Column], unknowns: Unknowns) -> None:
        super().__init__(TensorBuilder())
        self._columns, self._unknowns = columns, unknowns
        self._formulas: dict[int, Any] = {}  # By position.
        self._next = 0  # The position of the next number.
        self._known: dict[Column, int] = {}  # The extents so far, by their values in the samples.
        self._sources: dict[Length, Source] = {}
        self._scalars: dict[int, Value] = {}  # The new arguments, by the positions that they take.
        self._passed: dict[tuple[Column, ElementType], int] = {}  # Those positions.
        self._constants: set[Op] = set()
        self._is_fixed = False  # Whether the present region is part of the skeleton.

    def module(self, module: Module) -> Module:
        function = module.entry()
        self._constants = free_constants(function.body)
        types = [self._declared(type, self._take(type)) for type in function.body.type.arguments]
        body = self._region(function.body, types)
        body = Region([*body.arguments, *self._scalars.values()], body.ops, body.results)
        functions = {**module.functions, function.name: function.with_body(body)}
        return replace(module, functions=functions)

    def pattern(self) -> Pattern:
        formulas = [self._formulas[position] for position in range(len(self._columns))]
        return Pattern(self._sources, formulas, self._scalars)

    def _region(self, region: Region, types: Sequence[Type]) -> Region:
        arguments = [Value(t, old.name) for old, t in zip(region.arguments, types, strict=True)]
        with self.builder.nested() as ops:
            results = self.inline(region, arguments)
        return Region(arguments, ops, results)

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if self._is_fixed:
            return self.keep(op, operands)
        if op in self._constants:
            return [self._constant(self._position(), op.result.tensor.element)]
        places = {
            name: map_integers(self._position, value)
            for name, value in op.attributes.items()
            if name in NUMBERED
        }
        if op.kind is hlo.SLICE and self._moves(op, places["start_indices"]):
            return [self._moving_slice(op, operands[0], places)]
        attributes = self._attributes(op, places)
        given = tuple([operand.type for operand in operands])
        regions = self._regions(op, given)
        types = self._result_types(op, Signature(given, attributes, regions, None))
        names = [result.name for result in op.results]
        return self.builder.create(op.kind, operands, attributes, regions, types, names)

    def _attributes(self, op: Op, places: dict[str, Any]) -> dict[str, Any]:
        attributes = {}
        for name, value in op.attributes.items():
            if name not in places:
                attributes[name] = map_integers(plain, value)
            elif name == OUTLIER_HINT and _varies(self._columns[places[name]]):
                self._formulas[places[name]] = _Passed(places[name])
            else:
                attributes[name] = map_integers(self._resolved, places[name])
        return attributes

    def _regions(self, op: Op, operands: Sequence[Type]) -> tuple[Region, ...]:
        if op.kind in CONTROL_FLOW:
            return tuple([self._region(r, operands if r.arguments else ()) for r in op.regions])
        self._is_fixed = True
        regions = tuple(map(self.region, op.regions))
        self._is_fixed = False
        return regions

    def _result_types(self, op: Op, signature: Signature) -> Sequence[Type]:
        """Extents come from the op's type rule where they can, so that most need no guess."""
        unknown = tuple(map(_with_unknown_extents, op.types))
        if not lists_extents(op):
            return op.kind.rule(_declaring(signature, unknown))
        places = list(map(self._take, op.types))
        if op.kind in _DECLARING or not self._known:
            return list(map(self._declared, op.types, places))
        inferred = op.kind.rule(_declaring(signature, unknown))
        for type, positions in zip(inferred, places, strict=True):
            for extent, position in zip(getattr(type, "shape", ()), positions, strict=True):
                if extent != DYNAMIC:
                    self._note(position, extent)
        return list(map(self._declared, op.types, places))

    def _constant(self, position: int, element: ElementType) -> Value:
        """A scalar. Those that are equal in every sample share an argument."""
        column = self._columns[position]
        if not _varies(column):
            self._formulas[position] = column[-1]
            return self.builder.constant(_scalar(column[-1], element.dtype))
        first = self._passed.setdefault((column, element), position)
        self._formulas[position] = _Passed(first)
        return self._scalars.setdefault(first, Value(TensorType((), element)))

    def _moves(self, op: Op, starts: Sequence[int]) -> bool:
        """Whether a slice starts at a place that no length gives. That then needs no range."""
        is_dense = all(stride == 1 for stride in op["strides"])
        return is_dense and any(self._guess(self._columns[start]) is None for start in starts)

    def _moving_slice(self, op: Op, x: Value, places: dict[str, Any]) -> Value:
        for position in places["limit_indices"]:  # The starts and the sizes give these.
            self._formulas[position] = _Passed(position)
        starts = [self._constant(position, I64) for position in places["start_indices"]]
        sizes = list(map(self._resolved, self._take(op.result.type)))
        return self.builder.dynamic_slice(x, starts, sizes)

    def _position(self, number: object = None) -> int:
        self._next += 1
        return self._next - 1

    def _take(self, type: Type) -> list[int]:
        """The positions of a type's extents, which come next."""
        return list(map(self._position, getattr(type, "shape", ())))

    def _declared(self, type: Type, positions: Sequence[int]) -> Type:
        if not isinstance(type, TensorType):
            return type
        shape = tuple(map(self._resolved, positions))
        for extent in shape:
            if isinstance(extent, Extent) and least(extent) < 2:  # 0 and 1 change the skeleton.
                raise UndecidedError(extent - 2)
        return TensorType(shape, type.element, type.encoding)

    def _resolved(self, position: int) -> int:
        """The formula for the integer at a position. If none fits, it is a new length."""
        if position not in self._formulas:
            column = self._columns[position]
            if (formula := self._guess(column)) is None:
                formula, length, modulus = self._unknowns.new(f"n{position}", column)
                self._sources[length] = Source(position, modulus)
            self._note(position, formula)
        resolved: int = self._formulas[position]
        return resolved

    def _note(self, position: int, formula: int) -> None:
        self._formulas[position] = formula
        if isinstance(formula, Extent):
            self._known.setdefault(self._columns[position], formula)

    def _guess(self, column: Column) -> int | None:
        """The simplest formula over the extents so far that has these values, if there is one."""
        if column in self._known:
            return self._known[column]
        return next(_formulas_for(column, self._known), None) if _varies(column) else column[-1]


def _formulas_for(column: Column, known: dict[Column, int]) -> Iterator[int]:
    """Formulas that have these values, from the likeliest to the least likely."""
    last, steps = column[-1], _steps(column)

    def scaled(values: Sequence[int], formula: int) -> Iterator[int]:
        if values[-1] and all(
            x * values[-1] == y * last for x, y in zip(column, values, strict=True)
        ):
            if not last % values[-1]:
                yield formula * (last // values[-1])
            elif not values[-1] % last:
                yield formula // (values[-1] // last)

    def shifted(values: Column, formula: int, factors: Sequence[int]) -> Iterator[int]:
        own = _steps(values)
        for factor in factors:
            if steps == tuple([factor * step for step in own]):
                yield factor * formula + last - factor * values[-1]

    pairs = list(combinations_with_replacement(known.items(), 2))
    for values, formula in known.items():
        yield from scaled(values, formula)
    for values, formula in known.items():
        yield from shifted(values, formula, (1, -1))
    for (xs, x), (ys, y) in pairs:
        yield from scaled([a * b for a, b in zip(xs, ys, strict=True)], x * y)
        yield from shifted(tuple([a + b for a, b in zip(xs, ys, strict=True)]), x + y, (1,))
        yield from shifted(tuple([a - b for a, b in zip(xs, ys, strict=True)]), x - y, (1, -1))
    for values, formula in known.items():
        for factor in range(2, _LARGEST_FACTOR + 1):
            for carry in (0, factor - 1):
                if column == tuple([(value + carry) // factor for value in values]):
                    yield (formula + carry) // factor
        yield from shifted(values, formula, range(2, _LARGEST_FACTOR + 1))


def _with_unknown_extents(type: Type) -> Type:
    return type.with_shape([DYNAMIC] * type.rank) if isinstance(type, TensorType) else type


def _declaring(signature: Signature, types: tuple[Type, ...]) -> Signature:
    return Signature(signature.operands, signature.attributes, signature.regions, types)
