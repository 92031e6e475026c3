"""Kinds of op, values, ops, regions, functions and modules. None changes after it is made."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from plait.errors import Location, PlaitError, PlaitTypeError
from plait.ir.attributes import NO_ATTRIBUTES, Attributes, SymbolRef
from plait.ir.types import FunctionType, Kind, TensorType, Type
from plait.records import unique_record


class Trait(enum.Enum):
    ELEMENTWISE = "each element of the result depends only on the operands' at the same index"
    VIEW = "each element of the result is a copy of one element of an operand"
    CONSTANT = "it has no operands, and its result is its attribute `value`"
    COMMUTATIVE = "its operands may be swapped"
    ASSOCIATIVE = "a chain of it may be regrouped"
    EFFECT = "it keeps its order among ops with effects, and is never dropped or shared"
    ISOLATED = "its regions use no value from outside"


class Signature(NamedTuple):
    """What a type rule sees of an op."""

    operands: tuple[Type, ...]
    attributes: Attributes
    regions: tuple[Region, ...]
    declared: tuple[Type, ...] | None  # The result types, if the op's maker gave them.

    def declared_types(self) -> tuple[Type, ...]:
        """The result types, for an op whose operands do not settle them."""
        if self.declared is None:
            raise PlaitError("its result types must be given")
        return self.declared


# Checks an op's constraints and gives its result types. Raises `PlaitError`, with no location.
TypeRule = Callable[[Signature], Sequence[Type]]


@unique_record
class OpDef:
    """One kind of op. There is one instance of each, so compare with `is`."""

    name: str
    rule: TypeRule
    traits: tuple[Trait, ...] = ()

    def __repr__(self) -> str:
        return self.name


def require(condition: object, message: str) -> None:
    if not condition:
        raise PlaitError(message)


class Value:
    """A result of `op`, or a region's argument if that is None. Compared by identity."""

    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, name: str = "", op: Op | None = None) -> None:
        self.type = type
        self.name = name  # A hint for printers, which need not be unique.
        self.op = op

    @property
    def tensor(self) -> TensorType:
        """The type, where it is known to be a tensor's."""
        assert isinstance(self.type, TensorType), self.type
        return self.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def made_by(self, *kinds: OpDef) -> Op | None:
        """The op that defines this value, if it is one of `kinds`."""
        return self.op if self.op is not None and self.op.kind in kinds else None

    def __repr__(self) -> str:
        return f"<%{self.name} {self.op.kind if self.op else 'argument'} : {self.type}>"


class Op:
    """One operation. Make it with a `Builder`, which checks it."""

    __slots__ = ("attributes", "kind", "location", "operands", "regions", "results")

    def __init__(
        self,
        kind: OpDef,
        operands: tuple[Value, ...],
        types: Sequence[Type],
        attributes: Attributes = NO_ATTRIBUTES,
        regions: tuple[Region, ...] = (),
        location: Location | None = None,
        names: Sequence[str] = (),
    ) -> None:
        self.kind = kind
        self.operands = operands
        self.attributes = attributes
        self.regions = regions
        self.location = location
        self.results: tuple[Value, ...]
        if len(types) == 1:  # Nearly every op, in half the time.
            self.results = (Value(types[0], names[0] if names else "", self),)
        else:
            named = zip(types, itertools.chain(names, itertools.repeat("")), strict=False)
            self.results = tuple([Value(type, name, self) for type, name in named])

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def types(self) -> tuple[Type, ...]:
        return tuple([result.type for result in self.results])

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def inputs(self) -> tuple[Value, ...]:
        """The operands, then the outer values that the regions use."""
        if not self.regions:
            return self.operands
        return self.operands + tuple(v for region in self.regions for v in region.captures())

    def walk(self) -> Iterator[Op]:
        """This op, then every op nested in it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def commutes(self) -> bool:
        """Whether the operands may be swapped. Complex numbers may not.

        Their product is rounded as NumPy rounds it, which treats the two factors differently.
        """
        if Trait.COMMUTATIVE not in self.kind.traits:
            return False
        type = self.results[0].type
        return not (isinstance(type, TensorType) and type.element.kind is Kind.COMPLEX)

    def references(self) -> Iterator[str]:
        """The symbols that this op's attributes name."""
        for value in self.attributes.values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, SymbolRef):
                    yield item.name

    def has_effects(self, pure_functions: frozenset[str] = frozenset()) -> bool:
        """Whether it must run even if nothing uses it. A call must, unless it is known pure."""
        if not self.attributes and not self.regions:  # Most ops, in a fifth of the time.
            return Trait.EFFECT in self.kind.traits
        return (
            Trait.EFFECT in self.kind.traits
            or bool(self.attributes.get("has_side_effect"))
            or ("call_target_name" in self.attributes and not self.results)
            or any(name not in pure_functions for name in self.references())
            or any(op.has_effects(pure_functions) for r in self.regions for op in r.ops)
        )

    def __repr__(self) -> str:
        return f"<{self.kind} {dict(self.attributes)} -> {', '.join(map(str, self.types))}>"


class Region:
    """One block of ops. `results` stands for the terminator, which the parent's syntax names."""

    __slots__ = ("_captures", "arguments", "ops", "results")

    def __init__(
        self, arguments: Iterable[Value], ops: Iterable[Op], results: Iterable[Value]
    ) -> None:
        self.arguments = tuple(arguments)
        self.ops = tuple(ops)
        self.results = tuple(results)
        self._captures: tuple[Value, ...] | None = None

    @property
    def type(self) -> FunctionType:
        return FunctionType(
            tuple([v.type for v in self.arguments]), tuple([v.type for v in self.results])
        )

    def captures(self) -> tuple[Value, ...]:
        """The values used here and defined outside, in order of first use."""
        if self._captures is None:
            defined = {*self.arguments, *(v for op in self.ops for v in op.results)}
            used = [*(v for op in self.ops for v in op.inputs()), *self.results]
            self._captures = tuple(dict.fromkeys(v for v in used if v not in defined))
        return self._captures

    def walk(self) -> Iterator[Op]:
        """Every op, each before those nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    name: str
    body: Region
    visibility: str = ""  # "public", "private", or empty where it is not written, which is public.
    attributes: Attributes = field(default_factory=dict)
    # By position; a position with no attributes is left out.
    argument_attributes: Mapping[int, Attributes] = field(default_factory=dict)
    result_attributes: Mapping[int, Attributes] = field(default_factory=dict)
    location: Location | None = None
    is_declaration: bool = False  # Then the body has no ops and only carries the types.

    @property
    def type(self) -> FunctionType:
        return self.body.type

    def with_body(self, body: Region) -> Function:
        return self if body is self.body else replace(self, body=body)

    def __repr__(self) -> str:
        return f"<function @{self.name} {self.type}>"


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    """A program: functions, and other symbols such as meshes. `str` gives its text."""

    functions: Mapping[str, Function]
    symbols: Mapping[str, Op] = field(default_factory=dict)
    name: str = ""
    attributes: Attributes = field(default_factory=dict)
    default_entry: str = "main"
    syntax: str = "mlir"  # Or "xls".
    # Printers live in a layer above, so whoever makes a module hands it one.
    printer: Callable[[Module], str] = repr
    location: Location | None = None

    def entry(self, name: str | None = None) -> Function:
        """The function to run: the one named, else the default, else the only public one."""
        if name is not None and not isinstance(name, str):
            raise PlaitTypeError(f"the entry must be a function's name, not {name!r}")
        public = [f for f in self.functions.values() if f.visibility != "private"]
        function = self.functions.get(name or self.default_entry)
        if function is None and name is None and len(public) == 1:
            function = public[0]
        if function is None or function.is_declaration:
            defined = [f.name for f in self.functions.values() if not f.is_declaration]
            raise PlaitError(
                f"there is no function named {name or self.default_entry!r} to run; "
                f"the module defines {', '.join(defined) or 'none'}",
                self.location,
            )
        return function

    def with_functions(self, functions: Iterable[Function]) -> Module:
        """This module with exactly these functions."""
        return replace(self, functions={function.name: function for function in functions})

    def map_bodies(self, change: Callable[[Region], Region]) -> Module:
        return self.with_functions(
            f if f.is_declaration else f.with_body(change(f.body)) for f in self.functions.values()
        )

    def walk(self) -> Iterator[Op]:
        for function in self.functions.values():
            yield from function.body.walk()

    def __str__(self) -> str:
        return self.printer(self)

    def __repr__(self) -> str:
        return f"<plait.Module with {', '.join('@' + name for name in self.functions)}>"
