"""The one way to make ops: it checks each, infers its types, and may fold and share it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plait.errors import Location, PlaitError
from plait.ir.attributes import NO_ATTRIBUTES, Attributes
from plait.ir.equivalence import op_key
from plait.ir.nodes import Op, OpDef, Region, Signature, Value
from plait.ir.types import Type, all_admit

# Given an op that is about to be appended, gives values to use instead, or None to keep it.
Folder = Callable[[Op], Sequence[Value] | None]


def result_types(kind: OpDef, signature: Signature) -> tuple[Type, ...]:
    """Apply an op's type rule. Declared types win, provided that they fit the inferred ones."""
    try:
        inferred = tuple(kind.rule(signature))
    except PlaitError as error:
        raise PlaitError(f"{kind.name}: {error.message}") from None
    declared = signature.declared
    if declared is None:
        return inferred
    if not all_admit(inferred, declared):
        raise PlaitError(
            f"{kind.name}: the result is declared as ({', '.join(map(str, declared))}), "
            f"but the operands give ({', '.join(map(str, inferred))})"
        )
    return declared


class Builder:
    """Appends ops to the innermost open region.

    With a `folder`, each op is offered to it first, and an op equal to an earlier one in the same
    region is not added again. Without one, the ops are exactly those asked for.
    """

    def __init__(self, folder: Folder | None = None) -> None:
        self.folder = folder
        self.location: Location | None = None  # Given to each new op.
        self.ops: list[Op] = []
        self._shared: dict[Hashable, Op] = {}

    def create(
        self,
        kind: OpDef,
        operands: Iterable[Value] = (),
        attributes: Attributes = NO_ATTRIBUTES,
        regions: Iterable[Region] = (),
        types: Iterable[Type] | None = None,
        names: Sequence[str] = (),
    ) -> Sequence[Value]:
        """Add an op and give its results. Their types are inferred unless given."""
        operands, regions = tuple(operands), tuple(regions)
        declared = None if types is None else tuple(types)
        signature = Signature(tuple([v.type for v in operands]), attributes, regions, declared)
        try:
            checked = result_types(kind, signature)
        except PlaitError as error:
            raise error.at(self.location) from None
        return self.append(Op(kind, operands, checked, attributes, regions, self.location, names))

    def apply(
        self, kind: OpDef, /, *operands: Value, type: Type | None = None, **attributes: Any
    ) -> Value:
        """`create`, for an op with one result and no regions."""
        return self.create(kind, operands, attributes, (), None if type is None else (type,))[0]

    def append(self, op: Op) -> Sequence[Value]:
        """Add an op that is already made, and give the values that stand for its results."""
        if self.folder is not None:
            if (folded := self.folder(op)) is not None:
                return folded
            if not op.has_effects():
                earlier = self._shared.setdefault(op_key(op), op)
                if earlier is not op:
                    return earlier.results
        self.ops.append(op)
        return op.results

    @contextmanager
    def nested(self) -> Iterator[list[Op]]:
        """Open a region: ops made meanwhile go to the list that this yields."""
        outer = self.ops, self._shared, self.location
        self.ops, self._shared = [], {}
        try:
            yield self.ops
        finally:
            self.ops, self._shared, self.location = outer

    def region(self, types: Iterable[Type], body: Callable[..., Iterable[Value]]) -> Region:
        """The region whose results are `body(*arguments)`."""
        arguments = [Value(type) for type in types]
        with self.nested() as ops:
            results = tuple(body(*arguments))
        return Region(arguments, ops, results)
