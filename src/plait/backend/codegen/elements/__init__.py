"""What happens to one element: every elementwise op, for every type, as vector LLVM IR.

The code never traps, never gives poison and never calls a C library, whatever a lane holds. On one
target a result has the same bits at every lane count, so a value may be recomputed anywhere.

Start at `storage`, which says how each type is held, and at `lowering`, whose tables lead from an
op to its code. Only `intrinsics`, `floats` and `narrow_floats` ask what the target can do.
"""

from plait.backend.codegen.elements.lowering import can_lower, lower
from plait.backend.codegen.elements.storage import (
    constant,
    from_memory,
    memory_scalar,
    register_scalar,
    to_memory,
)

__all__ = [
    "can_lower",
    "constant",
    "from_memory",
    "lower",
    "memory_scalar",
    "register_scalar",
    "to_memory",
]
