"""The func dialect. Functions and returns are part of the IR itself, which leaves the call."""

from __future__ import annotations

from collections.abc import Sequence

from plait.ir import OpDef, Signature, SymbolRef, Type, require


def _call_types(op: Signature) -> Sequence[Type]:
    require(isinstance(op.attributes.get("callee"), SymbolRef), "it needs a callee")
    return op.declared_types()


CALL = OpDef("func.call", _call_types)
OPS = {CALL.name: CALL}
