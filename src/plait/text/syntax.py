"""How a dialect tells the MLIR reader and printer about its ops, attributes and types.

The module `plait.text.NAME` holds one `Dialect` record, `DIALECT`. It is imported when the prefix
`NAME` is first met.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from plait.ir import Attributes, Module, Op, Opaque, OpDef, Region, Type, Value
from plait.ir.attributes import NO_ATTRIBUTES
from plait.records import record

# `op_reader.Reader`, `attribute_reader.AttributeReader` and `printer.Printer`, which import this.
Reader = Any
AttributeReader = Any
Printer = Any

DIALECT_NAMES = ("func", "stablehlo", "chlo", "arith", "sdy", "mpmd")

UNIT = Opaque("unit")  # The value of an attribute that is only a name, as in `{inferred}`.


class DenseArray(tuple[Any, ...]):
    """MLIR's `array<i64: 1, 2>`: a tuple that remembers how it was written."""

    element: str

    def __new__(cls, items: Iterable[Any] = (), element: str = "i64") -> Self:
        array = super().__new__(cls, items)
        array.element = element
        return array


@record
class OpaqueType(Type):
    """A type that no op computes with, such as a bare `f32`, kept as text."""

    text: str

    def __str__(self) -> str:
        return self.text


class Parts(NamedTuple):
    """What the text of an op gives. Without `types`, the op's type rule infers them."""

    operands: Sequence[Value]
    attributes: Attributes
    types: Sequence[Type] | None
    regions: Sequence[Region] = ()


@record
class OpSyntax:
    """How one op is written. With no `read` and `write` it has only the generic form."""

    # These handle what follows the op's name, up to its location. `write` gives the space after
    # the name too, or gives None to ask for the generic form.
    read: Callable[[Reader], Parts] | None = None
    write: Callable[[Printer, Op], str | None] | None = None
    # Turns the attributes of either form into those of the IR, or raises `PlaitError`.
    decode: Callable[[Parts], Attributes] = lambda parts: parts.attributes
    # Gives the generic form's `<{properties}>` and its `{attributes}`.
    encode: Callable[[Op], tuple[Attributes, Attributes]] = lambda op: ({}, op.attributes)
    terminator: str = "stablehlo.return"  # What ends each of its regions.
    # A symbol stands beside the functions, in `Module.symbols`, under its attribute `sym_name`.
    is_symbol: bool = False


GENERIC = OpSyntax()


@record
class Dialect:
    ops: Mapping[str, OpDef]
    syntax: Mapping[OpDef, OpSyntax]
    # By mnemonic: "mesh" reads what follows `#sdy.mesh`, and "" what follows `#sdy`.
    # An attribute with no reader is kept as `Opaque`.
    attribute_readers: Mapping[str, Callable[[AttributeReader], Any]] = field(default_factory=dict)
    # By class. Each gives the whole text, prefix included.
    attribute_writers: Mapping[type, Callable[[Any], str]] = field(default_factory=dict)
    # By mnemonic, as for attributes. A type is written by its `__str__`.
    type_readers: Mapping[str, Callable[[AttributeReader], Type]] = field(default_factory=dict)
    # Checks a whole module that mentions the dialect, and raises `PlaitError`.
    verify: Callable[[Module], None] | None = None
    refused: Mapping[str, str] = field(default_factory=dict)  # Ops that are not read, and why.


@functools.cache
def load_dialect(name: str) -> Dialect:
    dialect: Dialect = importlib.import_module(f"plait.text.{name}").DIALECT
    return dialect


@functools.cache
def syntax_of(kind: OpDef) -> OpSyntax:
    prefix = kind.name.partition(".")[0]
    return load_dialect(prefix).syntax.get(kind, GENERIC) if prefix in DIALECT_NAMES else GENERIC


class Terminator(NamedTuple):
    name: str
    attributes: Attributes = NO_ATTRIBUTES
    origin: str = ""


@dataclass(eq=False)
class Trivia:
    """What a file says that the IR has no place for. The module's printer keeps it."""

    location_aliases: dict[str, str] = field(default_factory=dict)
    argument_origins: dict[Value, str] = field(default_factory=dict)
    terminators: dict[Region, Terminator] = field(default_factory=dict)  # Those that say more.
    symbol_order: list[str] = field(default_factory=list)
