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
from itertools import combinations_with_replacement, product
from operator import itemgetter, le, sub
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.builder import TensorBuilder
from plait.dialects.stablehlo.constraints import dilated
from plait.dialects.stablehlo.shapes import SLICE_BOUNDS
from plait.errors import PlaitError
from plait.index.extents import Extent, Length, UndecidedError, evaluator, least, lengths_in
from plait.ir import DYNAMIC, Module, Op, Rebuilder, Region, Signature, TensorType, Type, Value
from plait.ir.symbolic import plain
from plait.ir.types import I64, ElementType
from plait.opt.chosen_terms import may_merge_products
from plait.opt.outlines import (
    CONTROL_FLOW,
    OUTLIER_HINT,
    Numbers,
    free_constants,
    halves_in,
    is_numbered,
    lists_extents,
    map_integers,
)
from plait.opt.unknowns import Column, Unknowns

# The ops whose results' extents no type rule gives.
_DECLARING = (hlo.RESHAPE, hlo.BROADCAST_IN_DIM, hlo.IOTA, hlo.RNG_BIT_GENERATOR)
_LARGEST_FACTOR = 8  # Of those tried in `a * n + b` and `(n + b) // a`.
_BLOCKS = (2, 4, 8, 16, 32, 64, 128)  # Tried in `n // a * a`, as is what divides every sample.
_LARGEST_MODULUS = 64  # Of those tried in `n = modulus * q + r`.
_MOST_REBUILDS = 24  # For one module. Each settles one range, or tries one more modulus.


class _LengthSource(NamedTuple):
    """Where a length comes from: the number at `position`, divided by `modulus`."""

    position: int
    modulus: int


class _Passed(NamedTuple):
    """In place of a formula: the number at this position, whatever it is."""

    position: int


class _SliceNumbers(NamedTuple):
    """A slice of `x`, with the positions of its numbers."""

    op: Op
    x: Value
    starts: Sequence[int]
    limits: Sequence[int]
    sizes: Sequence[int]


class Pattern:
    """The calls that a general module serves, and what each must give it."""

    def __init__(
        self,
        sources: dict[Length, _LengthSource],
        formulas: Sequence[Any],
        scalars: dict[int, Value],
        distinct: int,
    ) -> None:
        """A call must have at least `distinct` different numbers."""
        self._distinct = distinct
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
        is_too_regular = self._distinct and len(set(numbers)) < self._distinct
        return sizes if is_match and not is_too_regular else None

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
    # Where two numbers that are equal by chance could change a sum's bits, the pattern says no.
    distinct = len(set(columns)) if may_merge_products(module) else 0
    choices = _moduli(columns)
    unknowns = Unknowns(next(choices))
    for _ in range(_MOST_REBUILDS):
        generaliser = _Generaliser(columns, unknowns)
        try:
            return generaliser.module(module), generaliser.pattern(distinct)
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
    """1, and then the numbers of which some column takes only steps, the likeliest first."""
    yield 1
    varying = {column for column in columns if type(column[0]) is int and _varies(column)}
    steps = {math.gcd(*_steps(column)) for column in varying}
    ratios = {large // small for large in steps for small in steps if not large % small}
    for modulus in dict.fromkeys([*sorted(ratios - {1}), *range(2, _LARGEST_MODULUS + 1)]):
        if any(not step % modulus for step in steps):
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
        self._sources: dict[Length, _LengthSource] = {}
        self._scalars: dict[int, Value] = {}  # The new arguments, by the positions that they take.
        self._passed: dict[tuple[Column, ElementType], int] = {}  # Those positions.
        self._constants: set[Op] = set()
        self._halves: dict[Op | None, Any] = {}  # The slices that may be a roll's, and their cuts.
        self._is_fixed = False  # Whether the present region is part of the skeleton.

    def module(self, module: Module) -> Module:
        """The module with formulas for its extents, and the passed numbers as last arguments."""
        function = module.entry()
        self._constants = free_constants(function.body)
        self._halves = dict.fromkeys(halves_in(function.body))
        types = [self._declared(type, self._take(type)) for type in function.body.type.arguments]
        body = self._region(function.body, types)
        body = Region([*body.arguments, *self._scalars.values()], body.ops, body.results)
        functions = {**module.functions, function.name: function.with_body(body)}
        return replace(module, functions=functions)

    def pattern(self, distinct: int) -> Pattern:
        """The calls that the rebuilt module serves. `Pattern` explains `distinct`."""
        if any(not lengths_in(x.high) <= self._sources.keys() for x in self._sources):
            raise UndecidedError  # A range was narrowed to a length that is no longer needed.
        formulas = [self._formulas[position] for position in range(len(self._columns))]
        return Pattern(self._sources, formulas, self._scalars, distinct)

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
            if is_numbered(op, name)
        }
        if op.kind is hlo.SLICE:
            starts, limits = places["start_indices"], places["limit_indices"]
            cut = _SliceNumbers(op, operands[0], starts, limits, self._take(op.result.type))
            if op not in self._halves:
                return [self._slice(cut)]
            self._halves[op] = cut
            return operands  # Its only user builds it.
        if op.kind is hlo.CONCATENATE and op.operands[0].op in self._halves:
            operands = self._joined(op["dimension"], *[self._halves[x.op] for x in op.operands])
        if op.kind is hlo.PAD:
            self._note_high_padding(op, operands[0], places)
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
                self._pass([places[name]])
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
        if not lists_extents(op):
            shape = max([getattr(type, "shape", ()) for type in signature.operands], key=len)
            return [result.tensor.with_shape(shape) for result in op.results]
        places = list(map(self._take, op.types))
        if op.kind in _DECLARING or not self._known:
            return list(map(self._declared, op.types, places))
        unknown = tuple(map(_with_unknown_extents, op.types))
        inferred = op.kind.rule(Signature(*signature[:3], unknown))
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

    def _slice(self, cut: _SliceNumbers) -> Value:
        """A start that no length gives becomes an argument, which unlike a length has no range."""
        strides = map_integers(plain, cut.op["strides"])
        if set(strides) <= {1} and any(map(self._moves, cut.starts)):
            self._pass(cut.limits)
            corner = [self._constant(position, I64) for position in cut.starts]
            return self.builder.dynamic_slice(cut.x, corner, map(self._resolved, cut.sizes))
        starts, limits = (tuple(map(self._resolved, part)) for part in (cut.starts, cut.limits))
        attributes = dict(zip(SLICE_BOUNDS, (starts, limits, strides), strict=True))
        (part,) = self.builder.create(hlo.SLICE, [cut.x], {**cut.op.attributes, **attributes})
        for position, extent in zip(cut.sizes, part.shape, strict=True):
            self._note(position, extent)
        self._declared(part.type, cut.sizes)
        return part

    def _joined(self, axis: int, tail: _SliceNumbers, head: _SliceNumbers) -> tuple[Value, ...]:
        """The parts of a concatenation. `x[k:]` and `x[:k]`, a roll, are one if `k` moves."""
        x, start, stop = tail.x, tail.starts[axis], head.limits[axis]
        ends = [*tail.starts, *head.starts, *tail.limits, *head.limits]
        wanted = zip(ends, [0] * 2 * len(x.shape) + [*x.shape] * 2, strict=True)
        others = {n: end for n, end in wanted if n not in (start, stop)}
        is_roll = self._columns[start] == self._columns[stop] and all(
            self._guess(self._columns[n]) == end for n, end in others.items()
        )
        if not (is_roll and self._moves(start)):
            return self._slice(tail), self._slice(head)
        self._formulas |= others
        self._pass([*tail.sizes, *head.sizes])
        cut, _ = (self._constant(position, I64) for position in (start, stop))
        starts = [cut if d == axis else self.builder.scalar(0) for d in range(len(x.shape))]
        return (
            self.builder.dynamic_slice(self.builder.concatenate([x, x], axis), starts, x.shape),
        )

    def _note_high_padding(self, op: Op, x: Value, places: dict[str, Any]) -> None:
        """A pad that restores an earlier extent, as a slice's transpose does, adds the rest."""
        lows, highs = places["edge_padding_low"], places["edge_padding_high"]
        for axis, interior in enumerate(map(plain, op["interior_padding"])):
            if (total := self._known.get(self._columns[self._next + axis])) is not None:
                covered = self._resolved(lows[axis]) + dilated(x.shape[axis], interior + 1)
                self._formulas[highs[axis]] = total - covered

    def _moves(self, position: int) -> bool:
        return self._guess(self._columns[position]) is None

    def _pass(self, positions: Sequence[int]) -> None:
        """Let these numbers be anything, since the others imply them."""
        self._formulas |= {position: _Passed(position) for position in positions}

    def _position(self, number: object = None) -> int:
        """The position of the next number. The module's own value of it plays no part."""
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
                self._sources[length] = _LengthSource(position, modulus)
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
    for (values, formula), block in product(known.items(), (*_BLOCKS, math.gcd(*column))):
        for carry in (0, block - 1):  # Cut or padded to whole blocks, or the amount of that.
            wholes = tuple([(value + carry) // block * block for value in values])
            if column == wholes:
                yield (formula + carry) // block * block
            elif column == tuple(map(abs, map(sub, wholes, values))):
                yield ((formula + carry) // block * block - formula) * (1 if carry else -1)


def _with_unknown_extents(type: Type) -> Type:
    return type.with_shape([DYNAMIC] * type.rank) if isinstance(type, TensorType) else type
