"""The IR: ordered SSA with regions. It is immutable; a pass builds a new module.

Start at `nodes`, which has the kinds of op, and values, ops, regions and modules.
`builder` makes ops, and `rebuilder` is the walk that every pass shares.
"""

from plait.ir.attributes import Attributes, Dense, Opaque, SymbolRef, Typed
from plait.ir.builder import Builder, Folder
from plait.ir.nodes import Function, Module, Op, OpDef, Region, Signature, Trait, Value, require
from plait.ir.rebuilder import Rebuilder
from plait.ir.types import (
    DYNAMIC,
    TOKEN,
    ArrayType,
    BitsType,
    ElementType,
    FunctionType,
    Kind,
    TensorType,
    TokenType,
    TupleType,
    Type,
)
from plait.ir.verifier import verify

__all__ = [
    "DYNAMIC",
    "TOKEN",
    "ArrayType",
    "Attributes",
    "BitsType",
    "Builder",
    "Dense",
    "ElementType",
    "Folder",
    "Function",
    "FunctionType",
    "Kind",
    "Module",
    "Op",
    "OpDef",
    "Opaque",
    "Rebuilder",
    "Region",
    "Signature",
    "SymbolRef",
    "TensorType",
    "TokenType",
    "Trait",
    "TupleType",
    "Type",
    "Typed",
    "Value",
    "require",
    "verify",
]
