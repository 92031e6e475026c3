"""What an op is made of: how many operands and regions it has, and which attributes.

`define` puts these checks in front of an op's own rule, so that the rule may trust the form of
what it is given and only has to relate the parts to each other.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from plait.errors import PlaitError
from plait.index.extents import Extent
from plait.ir import Dense, OpDef, Signature, SymbolRef, TensorType, Trait, Type
from plait.ir.symbolic import SymbolicInt
from plait.records import record

_MANY = 1 << 62

# Called with the signature and then each operand's type. Gives one result type, or several.
Rule = Callable[..., Type | Sequence[Type]]


@record
class Form:
    """The values that an attribute may have."""

    description: str
    accepts: Callable[[Any], bool]
    required: bool = True


def optional(form: Form) -> Form:
    return replace(form, required=False)


def one_of(*names: str) -> Form:
    return Form(f"one of {', '.join(names)}", lambda v: isinstance(v, str) and v in names)


def _is_ints(value: Any) -> bool:
    if type(value) is not tuple:
        return False
    return {int}.issuperset(map(type, value)) or all(
        type(item) is int or isinstance(item, (Extent, SymbolicInt)) for item in value
    )


def _tuple_of(description: str, accepts: Callable[[Any], bool]) -> Form:
    return Form(f"a list of {description}", lambda v: isinstance(v, tuple) and all(map(accepts, v)))


INT = Form("an integer", lambda value: type(value) is int)
FLAG = Form("true or false", lambda value: type(value) is bool)
FLOAT = Form("a floating-point number", lambda value: isinstance(value, float))
STRING = Form("a string", lambda value: isinstance(value, str))
DENSE = Form("a constant tensor", lambda value: isinstance(value, Dense))
SYMBOL = Form("a function's name", lambda value: isinstance(value, SymbolRef))
INTS = Form("a list of integers", _is_ints)
FLAGS = _tuple_of("booleans", FLAG.accepts)
SYMBOLS = _tuple_of("functions' names", SYMBOL.accepts)
PAIRS = _tuple_of("pairs of integers", lambda pair: _is_ints(pair) and len(pair) == 2)
GROUPS = _tuple_of("lists of integers", _is_ints)


def at_least(count: int) -> range:
    return range(count, _MANY)


@record
class Schema:
    """A type rule that checks an op's form and then hands it to `infer`."""

    infer: Rule
    operands: range
    regions: range
    attributes: Mapping[str, Form]
    tensors_only: bool

    def __call__(self, op: Signature) -> Sequence[Type]:
        if len(op.operands) not in self.operands:
            raise _miscount("operand", self.operands, len(op.operands))
        if len(op.regions) not in self.regions:
            raise _miscount("region", self.regions, len(op.regions))
        if self.tensors_only:
            for operand in op.operands:
                if not isinstance(operand, TensorType):
                    raise PlaitError(f"its operands must be tensors, not {operand}")
        for name, form in self.attributes.items():
            value = op.attributes.get(name)
            if value is None:
                if form.required:
                    raise PlaitError(f"it needs the attribute {name}")
            elif not form.accepts(value):
                raise PlaitError(f"{name} must be {form.description}, not {value!r:.80}")
        inferred = self.infer(op, *op.operands)
        return (inferred,) if isinstance(inferred, Type) else inferred


def _miscount(noun: str, wanted: range, given: int) -> PlaitError:
    bound = "at least " if len(wanted) > 1 else ""
    plural = "" if wanted.start == 1 else "s"
    return PlaitError(f"it takes {bound}{wanted.start} {noun}{plural}, not {given}")


def define(
    name: str,
    rule: Rule,
    operands: int | range,
    attributes: Mapping[str, Form] | None = None,
    *traits: Trait,
    regions: int | range = 0,
    tensors_only: bool = True,
) -> OpDef:
    schema = Schema(rule, _counts(operands), _counts(regions), attributes or {}, tensors_only)
    return OpDef(name, schema, traits)


def _counts(allowed: int | range) -> range:
    return range(allowed, allowed + 1) if isinstance(allowed, int) else allowed


def attribute_forms(kind: OpDef) -> Mapping[str, Form]:
    """The attributes that an op's rule checks, by name. It may carry others."""
    return kind.rule.attributes if isinstance(kind.rule, Schema) else {}
