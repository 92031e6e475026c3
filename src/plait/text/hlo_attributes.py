"""Turns the attributes of StableHLO and CHLO ops from MLIR's spelling into plain values, and back.

MLIR wraps them in many ways: `array<i64: 1, 2>`, `#stablehlo<precision HIGH>`, or a structure such
as `#stablehlo.gather<...>`. The IR holds tuples, strings and the structure's fields. Decoding
leaves alone whatever it does not recognise, for the op's type rule to refuse.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.indexing import GATHER_NAMES, SCATTER_NAMES
from plait.dialects.stablehlo.linear_algebra import CONVOLUTION_STEPS, DOT_DIMENSIONS, LAYOUTS
from plait.dialects.stablehlo.reductions import DILATIONS, WINDOW
from plait.dialects.stablehlo.schema import attribute_forms
from plait.errors import PlaitError
from plait.index.extents import is_fixed
from plait.ir import Attributes, Dense, Kind, Op, Opaque, OpDef, TensorType, Typed, Value
from plait.ir.types import ELEMENTS
from plait.records import record
from plait.text.attribute_printer import attribute_text, listed
from plait.text.attribute_reader import AttributeReader
from plait.text.literals import read_literal, write_literal
from plait.text.syntax import UNIT, DenseArray, Parts

ALGORITHM = "#stablehlo.dot_algorithm"

_MOST_LISTED = 1 << 16  # A splat could stand for a list too long to make.
_OMITTED = "plait.omitted"  # Names the defaults that were filled in, so as not to print them.
_PRECISIONS = ("DEFAULT", "HIGH", "HIGHEST")
_DEVICE_TO_DEVICE = 1  # The type of a channel between devices.
_ENUM = re.compile(r"#(?:stablehlo|chlo)<\s*(\w+)\s+(\w+)\s*>")
_COMPLEX_NUMBER = re.compile(r"#complex\.number<\s*:\s*f\d+\s([^>]*)>")
_LAYOUT_LETTERS = {"input": ("b", "f"), "kernel": ("o", "i"), "output": ("b", "f")}


@record
class Structure:
    """`#stablehlo.dot<lhs_contracting_dimensions = [1], ...>`."""

    name: str
    fields: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        if self.name == CONVOLUTION.name:
            return f"#{self.name}<{layouts_text(dict(self.fields))}>"
        shown = [f"{name} = {plain_text(value)}" for name, value in self.fields if value != ()]
        return f"#{self.name}<{listed(shown)}>"


def plain_text(value: Any) -> str:
    """A number, a boolean or nested lists of them, with no type."""
    if isinstance(value, tuple):
        return f"[{listed(map(plain_text, value))}]"
    return str(value) if type(value) is int else attribute_text(value)


# Structures.


class Packing(NamedTuple):
    """The attribute in which MLIR packs several of an op's attributes."""

    attribute: str
    name: str
    lists: tuple[str, ...]  # These are left out when they are empty.
    numbers: tuple[str, ...] = ()  # These are left out when they are 0.

    def unpack(self, structure: Any) -> dict[str, Any]:
        if not isinstance(structure, Structure) or structure.name != self.name:
            raise PlaitError(f"{self.attribute} must be a #{self.name}")
        return dict(structure.fields)

    def pack(self, attributes: dict[str, Any]) -> Structure:
        """Take its fields out of `attributes`."""
        names = self.lists + self.numbers
        return Structure(self.name, tuple([(name, attributes.pop(name)) for name in names]))

    def read(self, reader: AttributeReader) -> Structure:
        reader.expect("<")
        return self.read_fields(reader)

    def read_fields(self, reader: AttributeReader) -> Structure:
        """Up to and including the `>`. The last field may have a comma after it."""
        fields: dict[str, Any] = dict.fromkeys(self.lists, ()) | dict.fromkeys(self.numbers, 0)
        while not reader.accept(">"):
            start, name = reader.position, reader.word()
            if name not in fields:
                raise reader.error(f"#{self.name} has no field {name!r}", start)
            reader.expect("=")
            fields[name] = reader.integers() if name in self.lists else reader.integer()
            if not reader.peek(">"):
                reader.expect(",")
        return Structure(self.name, tuple(fields.items()))


DOT = Packing("dot_dimension_numbers", "stablehlo.dot", DOT_DIMENSIONS)
GATHER = Packing("dimension_numbers", "stablehlo.gather", GATHER_NAMES, ("index_vector_dim",))
SCATTER = Packing(
    "scatter_dimension_numbers", "stablehlo.scatter", SCATTER_NAMES, ("index_vector_dim",)
)
CONVOLUTION = Packing(
    "dimension_numbers",
    "stablehlo.conv",
    tuple([names[2] for names in LAYOUTS.values()]),
    tuple([name for names in LAYOUTS.values() for name in names[:2]]),
)
RAGGED_DOT = Packing(
    "ragged_dot_dimension_numbers",
    "chlo.ragged_dot",
    (*DOT_DIMENSIONS, "lhs_ragged_dimensions", "rhs_group_dimensions"),
)
CHANNEL = Packing("channel_handle", "stablehlo.channel_handle", (), ("handle", "type"))

_PACKINGS = {
    hlo.DOT_GENERAL: DOT,
    hlo.GATHER: GATHER,
    hlo.DYNAMIC_GATHER: GATHER,
    hlo.SCATTER: SCATTER,
    hlo.CONVOLUTION: CONVOLUTION,
    hlo.DYNAMIC_CONV: CONVOLUTION,
    chlo.RAGGED_DOT: RAGGED_DOT,
}


def read_layouts(reader: AttributeReader) -> dict[str, Any]:
    """A convolution's `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""
    fields = _read_layout(reader, "input")
    reader.expect("x")
    fields |= _read_layout(reader, "kernel")
    reader.expect("->")
    return fields | _read_layout(reader, "output")


def _read_layout(reader: AttributeReader, side: str) -> dict[str, Any]:
    def role() -> int | str:
        return reader.word() if reader.peek(tuple("bfio")) else reader.integer()

    start, roles = reader.position, reader.bracketed("[", role)
    first, second = _LAYOUT_LETTERS[side]
    places = {role: dimension for dimension, role in enumerate(roles)}
    spatial = range(len(roles) - 2)
    if places.keys() != {first, second, *spatial}:
        message = f"the {side} needs {first}, {second} and spatial dimensions from 0, once each"
        raise reader.error(message, start)
    values = places[first], places[second], tuple([places[index] for index in spatial])
    return dict(zip(LAYOUTS[side], values, strict=True))


def layouts_text(attributes: Attributes) -> str:
    texts = []
    for side, names in LAYOUTS.items():
        first, second, spatial = [attributes[name] for name in names]
        roles = (*_LAYOUT_LETTERS[side], *map(str, range(len(spatial))))
        placed = sorted(zip((first, second, *spatial), roles, strict=True))
        texts.append(f"[{listed(role for _, role in placed)}]")
    return "{}x{}->{}".format(*texts)


def read_convolution_structure(reader: AttributeReader) -> Structure:
    reader.expect("<")
    if reader.accept("raw"):
        return CONVOLUTION.read_fields(reader)
    fields = read_layouts(reader)
    reader.expect(">")
    return Structure(CONVOLUTION.name, tuple(fields.items()))


# Single attributes.


class Codec(NamedTuple):
    decode: Callable[[Any], Any]
    encode: Callable[[Any], Any]


def _plain(value: Any) -> Any:
    """Older producers write lists of integers as `dense<[1, 2]> : tensor<2xi64>`."""
    if isinstance(value, DenseArray):
        return tuple(value)
    if isinstance(value, Typed):
        return value.value
    if isinstance(value, Dense) and max(value.array.shape, default=0) <= _MOST_LISTED:
        if value.array.ndim == 1:
            return tuple(value.array.tolist())
        if value.array.ndim == 2 and value.array.size <= _MOST_LISTED:
            return tuple(map(tuple, value.array.tolist()))
    return value


def _matrix(rows: Sequence[Sequence[int]], width: int = 0) -> Dense:
    """Short rows are filled with -1, as in replica groups of several sizes."""
    array = np.full((len(rows), max(map(len, rows), default=width)), -1, np.int64)
    for index, row in enumerate(rows):
        array[index, : len(row)] = row
    return Dense(array)


def _groups(groups: Sequence[Sequence[int]]) -> Dense | Sequence[Sequence[int]]:
    from plait.dialects.sdy import AxisGroups

    return groups if isinstance(groups, AxisGroups) else _matrix(groups)


def _flags(value: Any) -> Any:
    flags = _plain(value)
    if isinstance(flags, tuple) and all(flag in (0, 1) for flag in flags):
        return tuple(map(bool, flags))
    return flags


def _case(mnemonic: str, value: Any) -> Any:
    """`HIGH`, given `#stablehlo<precision HIGH>`."""
    found = _ENUM.fullmatch(value.text) if isinstance(value, Opaque) else None
    return found[2] if found and found[1] == mnemonic else value


def _spelled(dialect: str, mnemonic: str, case: str) -> Opaque:
    return Opaque(f"#{dialect}<{mnemonic} {case}>")


def _enum(dialect: str, mnemonic: str) -> Codec:
    return Codec(functools.partial(_case, mnemonic), functools.partial(_spelled, dialect, mnemonic))


def _precisions(value: Any) -> tuple[str, ...]:
    if isinstance(value, tuple):
        cases = tuple([_case("precision", item) for item in value])
        if all(case in _PRECISIONS for case in cases):
            return cases
    raise PlaitError(f"precision_config must be a list of {', '.join(_PRECISIONS)}")


def _precision_config(dialect: str) -> Codec:
    return Codec(
        _precisions, lambda cases: tuple([_spelled(dialect, "precision", c) for c in cases])
    )


def _algorithm(value: Any) -> Opaque:
    if isinstance(value, Opaque) and re.fullmatch(
        f"{re.escape(ALGORITHM)}<.*>", value.text, re.DOTALL
    ):
        return value
    raise PlaitError(f"algorithm must be a {ALGORITHM}")


def _scalar_constant(value: Any) -> Any:
    """The constant of rank 0 that a typed number such as `1.0 : f32` stands for."""
    text = f"{attribute_text(value)} : i1" if isinstance(value, bool) else attribute_text(value)
    literal, _, element = text.rpartition(":")
    if parts := _COMPLEX_NUMBER.fullmatch(literal.strip()):
        literal = f"({parts[1]})"
    if element.strip() not in ELEMENTS:
        return value
    return read_literal(literal, TensorType((), ELEMENTS[element.strip()]))


def _scalar_attribute(constant: Dense) -> Opaque:
    literal, element = write_literal(constant), constant.type.element
    if element.kind is Kind.COMPLEX:
        literal = f"#complex.number<:{element.real} {literal[1:-1]}>"
    return Opaque(literal if element.kind is Kind.BOOL else f"{literal} : {element}")


def _pairs(pairs: Sequence[Sequence[int]]) -> object:
    """A matrix; or, as a dump may show them, the pairs as they are if any has a run-time length."""
    is_constant = all(is_fixed(number) for pair in pairs for number in pair)
    return _matrix(pairs, width=2) if is_constant else pairs


_PLAIN = Codec(_plain, lambda value: DenseArray(value) if isinstance(value, tuple) else value)
_UNCHANGED = Codec(lambda value: value, lambda value: value)
_I32 = Codec(_plain, lambda number: Typed(number, "i32"))
_PAIRS = Codec(_plain, _pairs)

# By name, since a name means the same on every op that has it. The rest are `_PLAIN`.
_CODECS = {
    "value": _UNCHANGED,
    "called_computations": _UNCHANGED,
    "index": _I32,
    "exponent_bits": _I32,
    "mantissa_bits": _I32,
    "epsilon": Codec(_plain, lambda number: Typed(number, "f32")),
    "padding": _PAIRS,
    "source_target_pairs": _PAIRS,
    "replica_groups": Codec(_plain, _groups),
    "window_reversal": Codec(_flags, lambda flags: DenseArray(flags, "i1")),
    "operandSegmentSizes": Codec(_plain, lambda sizes: DenseArray(sizes, "i32")),
    "use_global_device_ids": Codec(lambda value: value is UNIT or value, lambda _: UNIT),
}
_ENUM_MNEMONICS = {
    "comparison_direction": "comparison_direction",
    "compare_type": "comparison_type",
    "transpose_a": "transpose",
    "fft_type": "fft_type",
    "rng_algorithm": "rng_algorithm",
    "rng_distribution": "rng_distribution",
}
_PRODUCTS = (hlo.DOT, hlo.DOT_GENERAL, hlo.CONVOLUTION, hlo.DYNAMIC_CONV, chlo.RAGGED_DOT)


@functools.cache
def _codecs(kind: OpDef) -> Mapping[str, Codec]:
    """For each attribute that the op knows."""
    dialect = kind.name.partition(".")[0]
    codecs = {name: _CODECS.get(name, _PLAIN) for name in attribute_forms(kind)}
    for name in codecs.keys() & _ENUM_MNEMONICS.keys():
        codecs[name] = _enum(dialect, _ENUM_MNEMONICS[name])
    if kind in _PRODUCTS:
        codecs["precision_config"] = _precision_config(dialect)
    if kind is hlo.DOT_GENERAL:
        codecs["algorithm"] = _UNCHANGED._replace(decode=_algorithm)
    if kind is chlo.CONSTANT_LIKE:
        codecs["value"] = Codec(_scalar_constant, _scalar_attribute)
    return codecs


# Whole ops.


def _window(rank: int, *steps: str) -> dict[str, Any]:
    return dict.fromkeys(steps, (1,) * rank) | {"padding": ((0, 0),) * rank}


def _convolution_window(rank: int) -> dict[str, Any]:
    return dict.fromkeys(CONVOLUTION_STEPS, (1,) * rank) | {"window_reversal": (False,) * rank}


# What the text may leave out, but the IR may not, given the rank of the first operand.
_DEFAULTS: Mapping[OpDef, Callable[[int], Attributes]] = {
    hlo.CONVOLUTION: lambda rank: _convolution_window(rank - 2) | _window(rank - 2),
    hlo.DYNAMIC_CONV: lambda rank: _convolution_window(rank - 2),
    hlo.REDUCE_WINDOW: lambda rank: _window(rank, "window_strides", *DILATIONS),
    hlo.SELECT_AND_SCATTER: lambda rank: _window(rank, *WINDOW),
    hlo.SORT: lambda rank: {"dimension": -1},
    hlo.CHOLESKY: lambda rank: {"lower": False},
}


def decode(kind: OpDef, parts: Parts) -> Attributes:
    codecs = _codecs(kind)
    if not codecs:
        return parts.attributes
    attributes = {
        name: codecs[name].decode(value) if name in codecs else value
        for name, value in parts.attributes.items()
    }
    if (packing := _PACKINGS.get(kind)) and packing.attribute in attributes:
        attributes |= packing.unpack(attributes.pop(packing.attribute))
    if "channel_id" in codecs and CHANNEL.attribute in attributes:
        channel = CHANNEL.unpack(attributes.pop(CHANNEL.attribute))
        attributes["channel_id"] = channel["handle"]
        if channel["type"] != _DEVICE_TO_DEVICE:
            attributes["channel_type"] = channel["type"]
    if kind is chlo.SCAN:
        attributes.pop("resultSegmentSizes", None)
    if defaults := _defaults(kind, parts.operands):
        omitted = tuple([name for name in defaults if attributes.get(name, ()) == ()])
        attributes |= {name: defaults[name] for name in omitted} | {_OMITTED: omitted}
        if not omitted:
            del attributes[_OMITTED]
    return attributes


def _defaults(kind: OpDef, operands: Sequence[Value]) -> Attributes:
    if kind in _DEFAULTS and operands and isinstance(operands[0].type, TensorType):
        return _DEFAULTS[kind](operands[0].type.rank)
    return {}


def written(op: Op) -> Attributes:
    """The op's attributes, without the defaults that its text left out."""
    if op.kind not in _DEFAULTS or _OMITTED not in op.attributes:
        return op.attributes
    defaults = _defaults(op.kind, op.operands)
    hidden = {_OMITTED, *(name for name in op[_OMITTED] if op[name] == defaults[name])}
    return {name: value for name, value in op.attributes.items() if name not in hidden}


def encode(op: Op, without: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes that the op knows, as MLIR spells them, and the others."""
    codecs = _codecs(op.kind)
    others = {name: value for name, value in written(op).items() if name not in without}
    known: dict[str, Any] = {}
    if (packing := _PACKINGS.get(op.kind)) and packing.lists[0] in others:
        known[packing.attribute] = packing.pack(others)
    if "channel_id" in codecs and "channel_id" in others:
        type = others.pop("channel_type", _DEVICE_TO_DEVICE)
        known[CHANNEL.attribute] = CHANNEL.pack({"handle": others.pop("channel_id"), "type": type})
    if others.get("use_global_device_ids") is False:
        del others["use_global_device_ids"]
    if op.kind is chlo.SCAN:
        carries = op["operandSegmentSizes"][1]
        known["resultSegmentSizes"] = DenseArray((len(op.results) - carries, carries), "i32")
    for name in codecs.keys() & others.keys():
        known[name] = codecs[name].encode(others.pop(name))
    return known, others
