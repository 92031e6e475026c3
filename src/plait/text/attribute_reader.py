"""Reads MLIR's types and attributes, and the aliases and resources that they refer to."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.errors import PlaitError
from plait.ir import (
    DYNAMIC,
    Dense,
    ElementType,
    FunctionType,
    Opaque,
    SymbolRef,
    TensorType,
    TupleType,
    Type,
    Typed,
)
from plait.ir.types import ELEMENTS
from plait.text.literals import from_bytes, read_hex, read_literal
from plait.text.plain_types import (
    MAX_ELEMENTS,
    PLAIN_SIGNATURE,
    PLAIN_TENSOR,
    plain_signature,
    plain_tensor,
)
from plait.text.scanner import STRING, Scanner
from plait.text.syntax import DIALECT_NAMES, UNIT, DenseArray, Dialect, OpaqueType, load_dialect

MAX_RANK = 32
MAX_ALIAS_GROWTH = 1 << 16  # Aliases made of aliases can double in size with every line.

ALIAS_NAME = re.compile(r"[#!][A-Za-z_][\w$.]*+", re.ASCII)
_ALIAS_USE = re.compile(rf"{STRING}|{ALIAS_NAME.pattern}", re.ASCII)
_EXTENT = re.compile(r"(\d{1,20}|\?)\s*x", re.ASCII)
_SCALAR_TYPE = re.compile(r"(?:[su]?i\d+|[bt]?f\d+\w*|index|none|complex<\w+>)(?![\w$.])", re.ASCII)
_NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]+|\d+(\.\d*(?:[eE][-+]?\d+)?)?)", re.ASCII)
_LITERAL = re.compile(r"(?:[^>/]++|//[^\n]*+)*+")
_RESOURCE_NAME = re.compile(rf"[\w$.-]+|{STRING}")
_RESOURCE = re.compile(r'(?<![\w$.-])(?:"([^"\n]{1,1000})"|([\w$.-]++))\s*:\s*"0x')
_FOREIGN_TENSOR = re.compile(r"vector<|tensor<(?:\d+x)*+(?:index|si\d+|!(?!quant))")
_ALIGNMENT_DIGITS = 8  # A resource starts with its alignment, in four bytes.

_ELIDED = (
    "this constant was elided when the file was printed, so its values are lost; print the module "
    "again with no limit on large elements (in JAX, use `lowered.as_text()`)"
)
_QUANTISED = (
    "quantised types are not supported; export the model in floating point, or lower it to integer "
    "arithmetic with `stablehlo-opt --stablehlo-legalize-quant-to-math`"
)


class _Alias(NamedTuple):
    value: Any
    text: str  # With the aliases that it uses written out.
    depth: int


class AttributeReader(Scanner):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.dialects: dict[str, Dialect] = {}  # Those met so far.
        self.notes: dict[str, Any] = {}  # What each dialect, by its prefix, remembers of the file.
        self._aliases: dict[str, _Alias] = {}
        self._decoded: dict[str, NDArray[np.uint8]] = {}  # Resources, which constants may share.

    def dialect(self, prefix: str) -> Dialect | None:
        if prefix not in self.dialects and prefix in DIALECT_NAMES:
            self.dialects[prefix] = load_dialect(prefix)
        return self.dialects.get(prefix)

    # Types.

    def type(self) -> Type:
        found = PLAIN_TENSOR.match(self.text, self.position)
        if found and (plain := plain_tensor(found[0])):
            self.advance_to(found.end())
            return plain
        if self.peek("tensor"):
            return self._tensor_type()
        if self.accept("tuple"):
            return TupleType(tuple(self.bracketed("<", self.type)))
        if self.peek("("):
            return self.function_type()
        if self.peek("!"):
            type: Type = self._prefixed(lambda dialect: dialect.type_readers, OpaqueType)
            return type
        return OpaqueType(self.match(_SCALAR_TYPE, "a type")[0])

    def types(self) -> tuple[Type, ...]:
        """One or more types, with commas between them."""
        return tuple(self.separated(self.type))

    def result_types(self) -> tuple[Type, ...]:
        """One type, or any number in parentheses."""
        return tuple(self.bracketed("(", self.type)) if self.peek("(") else (self.type(),)

    def function_type(self) -> FunctionType:
        found = PLAIN_SIGNATURE.match(self.text, self.position)
        if found and (plain := plain_signature(found[0])):
            self.advance_to(found.end())
            return plain
        arguments = tuple(self.bracketed("(", self.type))
        self.expect("->")
        return FunctionType(arguments, self.result_types())

    def _tensor_type(self) -> TensorType:
        start = self.position
        self.expect("tensor", "<")
        if self.peek("*"):
            raise self.error("tensors of unknown rank are not supported")
        shape: list[int] = []
        while extent := self.accept_match(_EXTENT):
            shape.append(DYNAMIC if extent[1] == "?" else int(extent[1]))
            if len(shape) > MAX_RANK:
                raise self.error(f"this tensor's rank is over the limit of {MAX_RANK}", start)
        if math.prod([n for n in shape if n > 0]) > MAX_ELEMENTS:
            raise self.error("this tensor is over the limit of 2**48 elements", start)
        self.descend()
        element = self._element_type()
        encoding = self._text_of(self.attribute) if self.accept(",") else ""
        self.ascend()
        self.expect(">")
        return TensorType(tuple(shape), element, encoding)

    def _element_type(self) -> ElementType:
        start = self.position
        if not self.peek("!") and not _SCALAR_TYPE.match(self.text, start):
            raise self.expected("an extent or an element type")
        name = str(self.type())
        if name not in ELEMENTS:
            raise self.error(f"tensors of {name[:40]} are not supported", start)
        return ELEMENTS[name]

    # Attributes.

    def attribute(self) -> Any:
        """Any attribute, as the Python value that prints back the same."""
        if self.accept("dense"):
            return self._dense(self.token_end - len("dense"))
        if self.peek('"'):
            return self.string()
        if self.peek("["):
            return tuple(self.bracketed("[", self.attribute))
        if self.peek("{"):
            return self.dictionary()
        if self.peek("#"):
            return self._prefixed(lambda dialect: dialect.attribute_readers, Opaque)
        if self.peek("@"):
            return self._symbol_reference()
        if _NUMBER.match(self.text, self.position):
            return self._typed_number()
        if self.peek(("tensor", "tuple", "(", "!")) or _SCALAR_TYPE.match(self.text, self.position):
            return self.type()
        return self._keyword_attribute()

    def dictionary(self) -> dict[str, Any]:
        """`{name = value, ...}`."""
        entries: dict[str, Any] = {}

        def entry() -> None:
            start, name = self.position, self.word_or_string()
            if name in entries:
                raise self.error(f"the attribute {name!r} is given twice", start)
            if "." in name:  # Its dialect must check `sdy.sharding`, whatever the value is.
                self.dialect(name.partition(".")[0])
            entries[name] = self.attribute() if self.accept("=") else UNIT

        self.bracketed("{", entry)
        return entries

    def optional_attributes(self) -> dict[str, Any]:
        return self.dictionary() if self.peek("{") else {}

    def _symbol_reference(self) -> SymbolRef | Opaque:
        start, name = self.position, self.symbol()
        if not self.peek("::"):
            return SymbolRef(name)
        while self.accept("::"):
            self.symbol()
        return Opaque(self.text[start : self.token_end])

    def number(self) -> int | float:
        found = _NUMBER.match(self.text, self.position)
        if found is None or found[1] is None:
            return self.integer()
        if not math.isfinite(number := float(found[0])):
            raise self.error("this number is too large for any floating-point type")
        self.advance_to(found.end())
        return number

    def _typed_number(self) -> int | float | Typed | Opaque:
        """A bare `int` is an i64, and a bare `float` an f64."""
        start, number = self.position, self.number()
        if not self.accept(":"):
            return number
        type = self.match(_SCALAR_TYPE, "the number's type")[0]
        if "f" in type and isinstance(number, int):  # The bits of an infinity or a NaN.
            return Opaque(self.text[start : self.token_end])
        return number if type in ("i64", "f64") else Typed(number, type)

    def _keyword_attribute(self) -> Any:
        start = self.position
        for keyword, value in (("true", True), ("false", False), ("unit", UNIT)):
            if self.accept(keyword):
                return value
        if self.accept("dense_resource"):
            return self._dense_resource(start)
        if self.accept("array"):
            return self._dense_array()
        if self.peek("opaque<"):
            raise self.error(_ELIDED)
        if not self.peek(("affine_map<", "affine_set<", "strided<", "loc(")):
            raise self.expected("an attribute")
        return Opaque(self._text_of(lambda: (self.word(), self.balanced())))

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.match(_SCALAR_TYPE, "an element type")[0]
        items = self.separated(self._array_item) if self.accept(":") else []
        self.expect(">")
        return DenseArray(items, element)

    def _array_item(self) -> int | float:
        if self.peek(("true", "false")):
            return self.boolean()
        return self.number()

    # Constants. Their type follows their data, so the data are skipped and then decoded.

    def _dense(self, start: int) -> Dense | Opaque:
        self.expect("<")
        data, is_hex = self.position, self.peek('"0x')
        if is_hex:
            self.advance_to(self._closing_quote(data + 1) + 1)
        else:
            self.match(_LITERAL, "the elements of a constant")
        end = self.token_end
        self.expect(">", ":")
        if _FOREIGN_TENSOR.match(self.text, self.position):  # Such as a custom call's layouts.
            self.word()
            self.balanced()
            return Opaque(self.text[start : self.token_end])
        type = self._constant_type()
        try:
            if is_hex:
                return from_bytes(read_hex(self.text, data + 3, end - 1), type)
            return read_literal(self.text[data:end], type)
        except PlaitError as error:
            raise error.at(self.location(start)) from None

    def _dense_resource(self, start: int) -> Dense:
        self.expect("<")
        name = self.match(_RESOURCE_NAME, "the name of a resource")[0].strip('"')
        self.expect(">", ":")
        type = self._constant_type()
        if name == "__elided__":
            raise self.error(_ELIDED, start)
        if name not in self._resources:
            message = f"the resource {name!r} is not in the file: it is cut short, or was elided"
            raise self.error(message, start)
        data, end = self._resources[name]
        try:
            if name not in self._decoded:
                self._decoded[name] = read_hex(self.text, min(data + _ALIGNMENT_DIGITS, end), end)
            return from_bytes(self._decoded[name], type)
        except PlaitError as error:
            raise error.at(self.location(start)) from None

    def _constant_type(self) -> TensorType:
        start, type = self.position, self.type()
        if not isinstance(type, TensorType) or not type.is_static:
            raise self.error(f"a constant must be a tensor of static shape, not {type}", start)
        return type

    def _closing_quote(self, start: int) -> int:
        end = self.text.find('"', start)
        if end < 0:
            raise self.error("the text ends inside this string", start - 1)
        return end

    @functools.cached_property
    def _resources(self) -> dict[str, tuple[int, int]]:
        """Where each resource's digits lie. They follow the module, so this looks ahead."""
        spans = {}
        position = self.text.rfind("{-#")
        while position >= 0 and (found := _RESOURCE.search(self.text, position)):
            position = self._closing_quote(found.end())
            spans[found[1] or found[2]] = found.end(), position
            position += 1
        return spans

    # Names that start with `#` or `!`: aliases, and the attributes and types of dialects.

    def _prefixed(self, readers: Callable[[Dialect], Any], opaque: Callable[[str], Any]) -> Any:
        start, name = self.position, self.match(ALIAS_NAME, "a name")[0]
        if alias := self._aliases.get(name):
            self.descend(alias.depth)
            self.ascend(alias.depth)
            return alias.value
        prefix, _, mnemonic = name[1:].partition(".")
        if prefix == "quant":
            raise self.error(_QUANTISED, start)
        if not mnemonic and not self.peek("<"):
            raise self.error(f"the alias {name} is not defined", start)
        dialect = self.dialect(prefix)
        if dialect is None or mnemonic not in readers(dialect):
            text = name + self._text_of(self.balanced) if self.peek("<") else name
            if name.startswith("#") and self.accept(":"):
                text += f" : {self._text_of(self.type)}"
            return opaque(text)
        self.descend()
        try:
            value = readers(dialect)[mnemonic](self)
        except PlaitError as error:
            raise error.at(self.location(start)) from None
        self.ascend()
        return value

    def define_alias(self, name: str) -> None:
        """Read the type or the attribute that `name` is to stand for."""
        if name in self._aliases:
            raise self.error(f"the alias {name} is defined twice")
        start, self.deepest = self.position, 0
        value = self.type() if name.startswith("!") else self.attribute()
        self._aliases[name] = _Alias(value, self._without_aliases(start), self.deepest)

    def _text_of(self, read: Callable[[], object]) -> str:
        start = self.position
        read()
        return self._without_aliases(start)

    def _without_aliases(self, start: int) -> str:
        """The text read since `start`, with each alias written out."""
        growth = 0

        def written_out(use: re.Match[str]) -> str:
            nonlocal growth
            text = self._aliases[use[0]].text if use[0] in self._aliases else use[0]
            growth += len(text) - len(use[0])
            if growth > MAX_ALIAS_GROWTH:
                message = f"the aliases here stand for over {MAX_ALIAS_GROWTH} characters"
                raise self.error(message, start)
            return text

        return _ALIAS_USE.sub(written_out, self.text[start : self.token_end])
