"""Splits a module into its skeleton and its numbers.

`x[1:] * 0.5` has one skeleton whatever the length of `x`, the start and the factor are. Two modules
with equal skeletons and equal numbers are the same computation, which is the proof that a program
needs before it is used again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.schema import attribute_forms
from plait.ir import Dense, Module, Op, Region, TensorType, Trait, Type, Value
from plait.ir.attributes import attribute_key
from plait.ir.equivalence import region_key
from plait.ir.symbolic import SymbolicDense, SymbolicInt, plain
from plait.opt.rewrite import count_uses

# A module's integers, and the bytes of its scalar constants.
Numbers = tuple[Any, ...]

# A hint on a check's maximum. Like the check's bounds, it may follow a length.
OUTLIER_HINT = "seldom_exceeds"
# StableHLO's attributes whose integers are numbers. Any other is part of the skeleton.
_NUMBERED = frozenset(
    [
        *("start_indices", "limit_indices", "slice_sizes", "edge_padding_low", "edge_padding_high"),
        *("window_dimensions", "padding"),
    ]
)
# The ops whose regions hold numbers. Any other region is part of the skeleton.
CONTROL_FLOW = (hlo.WHILE, hlo.IF, hlo.CASE)
# The optimiser drops ops that have these as operands, after which a sum may round otherwise.
_NEUTRAL_FLOATS = (0, 1, math.inf, -math.inf)


class Outline(NamedTuple):
    """A module's entry function, without names and locations."""

    skeleton: Hashable
    numbers: Numbers  # Some may be symbolic.
    extents: tuple[int, ...]  # The positions of the extents, but for those that a shift decides.


def outline_of(module: Module) -> Outline:
    """The outline of the module's entry function.

    Its numbers are the arguments' extents, and then for each op those of its attributes, of its
    regions and of its results.
    """
    function = module.entry()
    outliner = _Outliner(free_constants(function.body), set(halves_in(function.body)))
    for argument in function.body.arguments:
        outliner.read_extents(argument.type)
    boundary = attribute_key(function.argument_attributes), attribute_key(function.attributes)
    skeleton = boundary, outliner.skeleton_of(function.body)
    return Outline(skeleton, tuple(outliner.numbers), tuple(outliner.extents))


def free_constants(body: Region) -> set[Op]:
    """The scalar constants that could as well be arguments, with no change to any result's bits.

    An exponent could not, since a power is computed in another way when that is known.
    """
    constants, exponents = set(), set[Value]()
    for op in reversed(list(body.walk())):
        if op.kind is hlo.POWER and op.result.tensor.element.is_inexact:
            exponents.add(op.operands[1])
        if exponents and not exponents.isdisjoint(_given_by(op)):
            exponents.update(op.operands, *[region.results for region in op.regions])
        elif op.kind is hlo.CONSTANT and not op.result.shape and not _is_neutral(op["value"]):
            constants.add(op)
    return constants


def halves_in(body: Region) -> list[Op]:
    """The pairs of dense slices of one tensor that are only joined again, as a roll's are."""
    joins = [op for op in body.walk() if op.kind is hlo.CONCATENATE and len(op.operands) == 2]
    uses, halves = count_uses(body) if joins else {}, list[Op]()
    for op in joins:
        slices = [part for x in op.operands if uses[x] == 1 and (part := x.made_by(hlo.SLICE))]
        are_dense = all(set(part["strides"]) == {1} for part in slices)
        if len(slices) == 2 and are_dense and slices[0].operands == slices[1].operands:
            halves += slices
    return halves


def _given_by(op: Op) -> list[Value]:
    return [*op.results, *[argument for region in op.regions for argument in region.arguments]]


def _is_neutral(scalar: Dense) -> bool:
    value = scalar.number if type(scalar) is SymbolicDense else scalar.array.item()
    return scalar.type.element.is_inexact and value in _NEUTRAL_FLOATS


def is_numbered(op: Op, name: str) -> bool:
    """Whether the integers of this attribute are among the numbers."""
    if name == OUTLIER_HINT:
        return type(op[name]) in (int, SymbolicInt)
    return name in _NUMBERED and name in attribute_forms(op.kind)


def lists_extents(op: Op) -> bool:
    """Whether its results' extents are among the numbers. Most follow from the operands' own."""
    return Trait.ELEMENTWISE not in op.kind.traits


def map_integers(function: Callable[[Any], Any], value: Any) -> Any:
    """An attribute with the function applied to it, or to each item if it is nested tuples."""
    if type(value) is tuple:
        return tuple([map_integers(function, item) for item in value])
    return function(value)


class _Outliner:
    def __init__(self, constants: set[Op], halves: set[Op]) -> None:
        self._constants, self._halves = constants, halves
        self.numbers: list[Any] = []
        self.extents: list[int] = []
        self._places: dict[Value, int] = {}

    def skeleton_of(self, region: Region) -> Hashable:
        places = self._places
        for argument in region.arguments:
            places[argument] = len(places)
        ops = []
        for op in region.ops:
            operands = tuple([places[operand] for operand in op.operands])
            attributes = self._attributes(op) if op.attributes else None
            read = self.skeleton_of if op.kind in CONTROL_FLOW else self._key
            regions = tuple(map(read, op.regions))
            for result in op.results:
                places[result] = len(places)
                if op in self._halves:
                    self.numbers += result.shape
                elif lists_extents(op):
                    self.read_extents(result.type)
            ops.append((op.kind, operands, attributes, regions, *map(_without_extents, op.types)))
        arguments = tuple([_without_extents(argument.type) for argument in region.arguments])
        return arguments, tuple(ops), tuple([places[result] for result in region.results])

    def read_extents(self, type: Type) -> None:
        if isinstance(type, TensorType):
            self.extents += range(len(self.numbers), len(self.numbers) + type.rank)
            self.numbers += type.shape

    def _key(self, region: Region) -> Hashable:
        return region_key(region, self._places)

    def _attributes(self, op: Op) -> Hashable:
        if op in self._constants:
            dense = op["value"]
            self.numbers.append(dense if type(dense) is SymbolicDense else dense.array.tobytes())
            return None
        keys = []
        for name, value in op.attributes.items():
            read = self.numbers.append if is_numbered(op, name) else plain
            keys.append((name, attribute_key(map_integers(read, value))))
        return tuple(keys)


def _without_extents(type: Type) -> Hashable:
    return (type.element, len(type.shape)) if isinstance(type, TensorType) else type
