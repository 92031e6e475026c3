"""Tuples and arrays during lowering: small ones are taken apart, and large arrays stay whole.

An element at a constant position is only an entry in a dictionary here, so reading or replacing it
makes no op. An array is put together again when a computed index needs it, and then only if it is
large: a small one is read with a `sel`, which the optimiser can see through.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.layout import bit_count, is_aggregate, join, members, split
from plait.hardware.opt.builder import CircuitBuilder
from plait.ir import TOKEN, ArrayType, BitsType, Op, OpDef, Region, TupleType, Type, Value
from plait.opt.rewrite import rewrite

# In elements. Taken apart, an array costs an op for each element in each write, and LLVM takes
# about a second for every few thousand of those.
LARGE_ARRAY = 64
_MAX_MERGED_WRITES = 8  # In each arm of a select. Merging repeats those that have other users.


def is_large(type: Type) -> bool:
    """Whether it is an array that lowering keeps whole."""
    is_long = isinstance(type, ArrayType) and _elements(type) >= LARGE_ARRAY
    return is_long and bit_count(type) > 0 and not _holds_token(type)


def holds_large_array(type: Type) -> bool:
    inner = [type.element] if isinstance(type, ArrayType) else members(type)
    return is_large(type) or any(map(holds_large_array, inner))


def _elements(type: Type) -> int:
    """The length of the longest array in a type, times that of each array around it."""
    if isinstance(type, ArrayType):
        return type.length * _elements(type.element)
    return max(map(_elements, members(type)), default=1)


def _holds_token(type: Type) -> bool:
    inner = [type.element] if isinstance(type, ArrayType) else members(type)
    return type == TOKEN or any(map(_holds_token, inner))


@dataclass(eq=False)
class Aggregate:
    """A tuple or an array: `base`, but for the members in `changed`. With no base, that is all."""

    type: Type
    base: Value | None
    changed: dict[int, Lowered] = field(default_factory=dict)
    known: dict[int, Lowered] = field(default_factory=dict)  # Members of `base` already at hand.
    last_write: _Write | None = None  # If that is what made this array.
    is_read: bool = False  # At a computed index, so that it is needed whatever else becomes of it.

    @property
    def length(self) -> int:
        return self.type.length if isinstance(self.type, ArrayType) else len(members(self.type))

    def with_members(self, changes: dict[int, Lowered]) -> Aggregate:
        return Aggregate(self.type, self.base, self.changed | changes, self.known)


Lowered = Value | Aggregate  # A `Value` is bits or a token.


class _Write(NamedTuple):
    array: Aggregate
    new: Lowered
    position: Value
    enabled: Value


def aggregate(type: Type, parts: Sequence[Lowered]) -> Aggregate:
    return Aggregate(type, None, dict(enumerate(parts)))


class AggregateBuilder:
    """Reads, writes and chooses among lowered values, adding ops to `builder` as it needs them."""

    def __init__(self, builder: CircuitBuilder) -> None:
        self.builder = builder

    def opened(self, value: Value) -> Lowered:
        """The lowered form of any value."""
        if is_aggregate(value.type):
            return Aggregate(value.type, value)
        return self.builder.literal(0, 0) if value.type == BitsType(0) else value

    def packed(self, whole: Lowered) -> Value:
        """The reverse of `opened`. It is remembered, so that later writes build on it."""
        if isinstance(whole, Value):
            return whole
        if whole.base is None or whole.changed:
            whole.base = self._assembled(whole)
            whole.known, whole.changed = whole.known | whole.changed, {}
        return whole.base

    def _assembled(self, whole: Aggregate) -> Value:
        b, value, large = self.builder, whole.base, is_large(whole.type)
        if large and (number := self._number(whole)) is not None:
            return b.apply(bits.LITERAL, type=whole.type, value=number)
        if not large or value is None or 2 * len(whole.changed) > whole.length:
            kind = bits.TUPLE if isinstance(whole.type, TupleType) else bits.ARRAY
            return b.apply(kind, *map(self.packed, self.members(whole)))
        for index, new in whole.changed.items():
            value = b.apply(
                bits.ARRAY_UPDATE, value, self.packed(new), self._position(whole, index)
            )
        return value

    def _number(self, whole: Lowered) -> int | None:
        """The value, if all of it is constant."""
        if isinstance(whole, Value):
            return constant(whole)
        if whole.base is not None and not whole.changed:
            return constant(whole.base)
        numbers = []
        for index in range(whole.length):
            if (number := self._number(self.member(whole, index))) is None:
                return None
            numbers.append(number)
        return join(numbers, whole.type)

    def _position(self, array: Aggregate, index: int) -> Value:
        return self.builder.literal(index, array.length.bit_length())

    def literal(self, number: int, type: Type) -> Lowered:
        if isinstance(type, BitsType):
            return self.builder.literal(number, type.width)
        if type == TOKEN:
            return self.builder.apply(bits.AFTER_ALL)
        if is_large(type):
            return self.opened(self.builder.apply(bits.LITERAL, type=type, value=number))
        return aggregate(type, self._literal_members(number, type))

    def _literal_members(self, number: int, type: Type) -> list[Lowered]:
        return list(map(self.literal, split(number, type), members(type)))

    def member(self, whole: Lowered, index: int) -> Lowered:
        assert isinstance(whole, Aggregate)
        if index in whole.changed:
            return whole.changed[index]
        if index not in whole.known:
            assert whole.base is not None
            if (number := constant(whole.base)) is not None:
                whole.known.update(enumerate(self._literal_members(number, whole.type)))
            else:
                whole.known[index] = self.opened(self._extracted(whole, whole.base, index))
        return whole.known[index]

    def _extracted(self, whole: Aggregate, base: Value, index: int) -> Value:
        b, names = self.builder, [base.name and f"{base.name}_{index}"]
        if isinstance(whole.type, TupleType):
            return b.create(bits.TUPLE_INDEX, [base], {"index": index}, names=names)[0]
        return b.create(bits.ARRAY_INDEX, [base, self._position(whole, index)], names=names)[0]

    def members(self, whole: Lowered) -> list[Lowered]:
        assert isinstance(whole, Aggregate)
        return [self.member(whole, index) for index in range(whole.length)]

    def leaves(self, whole: Lowered) -> Iterator[Value]:
        """The bits and tokens inside, in the order in which they are written."""
        if isinstance(whole, Value):
            yield whole
        else:
            for part in self.members(whole):
                yield from self.leaves(part)

    def read(self, array: Lowered, index: Value) -> Lowered:
        """The element at `index`, or the last one if there is none there."""
        assert isinstance(array, Aggregate)
        low, high = (min(end, array.length - 1) for end in self.builder.facts[index].unsigned)
        if low == high:
            return self.member(array, low)
        array.is_read = True
        if not self._stays_whole(array, high + 1):
            return self.select(index, [self.member(array, max(i, low)) for i in range(high + 1)])
        return self.opened(self.builder.apply(bits.ARRAY_INDEX, self.packed(array), index))

    def _stays_whole(self, array: Aggregate, reached: int) -> bool:
        """Whether an index that can reach so many elements makes the array worth keeping whole."""
        assert isinstance(array.type, ArrayType)
        return is_large(ArrayType(array.type.element, reached))

    def write(self, array: Lowered, new: Lowered, path: Sequence[Value], enabled: Value) -> Lowered:
        """The array with `new` at the indices `path`, if they are in range and `enabled` is 1."""
        if not path:
            return self.select(enabled, [array, new])
        assert isinstance(array, Aggregate)
        index, *rest = path
        low, high = self.builder.facts[index].unsigned
        reached = range(low, min(high + 1, array.length))
        if len(reached) > 1 and self._stays_whole(array, len(reached)):
            if rest:
                new = self.write(self.read(array, index), new, rest, self.builder.literal(1, 1))
            whole = self._gated_write(self.packed(array), new, index, enabled)
            written, rest = Aggregate(array.type, whole), []
        else:
            b, changes = self.builder, {}
            for i in reached:
                here = b.apply(bits.AND, enabled, b.equals(index, i))
                changes[i] = self.write(self.member(array, i), new, rest, here)
            written = array.with_members(changes)
        if not rest:
            written.last_write = _Write(array, new, index, enabled)
            _lineage(written)[-1].last_write = None  # Older versions can now be freed.
        return written

    def _gated_write(self, array: Value, new: Lowered, index: Value, enabled: Value) -> Value:
        """A write that is not enabled goes past the end of the array, where it does nothing."""
        b = self.builder
        if constant(enabled) != 1:
            assert isinstance(array.type, ArrayType)
            in_range = (array.type.length - 1).bit_length()
            index = b.concat(b.invert(enabled), b.resize(index, max(width(index), in_range)))
        return b.apply(bits.ARRAY_UPDATE, array, self.packed(new), index)

    def select(self, index: Value, arms: Sequence[Lowered]) -> Lowered:
        """The arm at `index`, or the last one if there is none there."""
        if (number := constant(index)) is not None:
            return arms[min(number, len(arms) - 1)]
        return self.choose(bits.SEL, index, arms[: self.builder.facts[index].unsigned.high + 1])

    def choose(self, kind: OpDef, selector: Value, arms: Sequence[Lowered]) -> Lowered:
        """One of the three selects, or a `gate`, on values of any type."""
        b, first = self.builder, arms[0]
        picks_one = kind in (bits.SEL, bits.PRIORITY_SEL)
        if picks_one and all(arm is first for arm in arms):
            return first
        if isinstance(first, Value):
            values = list(map(self.packed, arms))
            if first.type == TOKEN:
                return b.apply(bits.AFTER_ALL, *values)
            if kind is bits.SEL:
                return b.select(selector, values)
            return b.apply(kind, selector, *values)
        wholes = [arm for arm in arms if isinstance(arm, Aggregate)]
        share_base = picks_one and all(whole.base is first.base for whole in wholes)
        if picks_one and not (share_base and is_large(first.type)):
            ancestor, histories = _common_ancestor(wholes)
            if ancestor and (is_large(first.type) or _merging_pays(wholes, histories)):
                return self._merged_writes(kind, selector, ancestor, histories)
            if is_large(first.type):
                return self._choose_whole(kind, selector, list(map(self.packed, arms)))
        differing = {i for whole in wholes for i in whole.changed}
        return first.with_members(
            {
                i: self.choose(kind, selector, [self.member(arm, i) for arm in arms])
                for i in (sorted(differing) if share_base else range(first.length))
            }
        )

    def _choose_whole(self, kind: OpDef, selector: Value, arrays: Sequence[Value]) -> Lowered:
        """Index an array of the arms, so that selects are only ever on bits."""
        b, distinct = self.builder, list(dict.fromkeys(arrays))
        numbers = [b.literal(distinct.index(array), len(distinct).bit_length()) for array in arrays]
        index = self.packed(self.choose(kind, selector, numbers))
        return self.opened(b.apply(bits.ARRAY_INDEX, b.apply(bits.ARRAY, *distinct), index))

    def _merged_writes(
        self, kind: OpDef, selector: Value, array: Lowered, histories: Sequence[Sequence[_Write]]
    ) -> Lowered:
        """A choice among writes to one array, as writes of a chosen element at a chosen index.

        That needs no multiplexer for each element, and in generated code no copy.
        """
        b = self.builder

        def chosen(arms: Sequence[Value]) -> Value:
            return self.packed(self.choose(kind, selector, arms))

        for turn in itertools.zip_longest(*histories):
            idle = next(filter(None, turn))._replace(enabled=b.literal(0, 1))
            writes = [write or idle for write in turn]
            widest = max(width(write.position) for write in writes)
            index = chosen([b.resize(write.position, widest) for write in writes])
            new = self.choose(kind, selector, [write.new for write in writes])
            array = self.write(array, new, [index], chosen([write.enabled for write in writes]))
        return array


def restore_array_selects(body: Region) -> Region:
    """Write each choice among large arrays as a `sel` again, which the other steps cannot read.

    An array of the arms might be too large a type for the printed text to be read back.
    """

    def holds_arms(op: Op | None) -> bool:
        return op is not None and op.kind is bits.ARRAY and is_large(op.operands[0].type)

    def as_select(b: CircuitBuilder, read: Op) -> Value | None:
        arms, index = read.operands
        return b.select(index, arms.op.operands) if arms.op and holds_arms(arms.op) else None

    if not any(map(holds_arms, body.ops)):
        return body
    return rewrite(body, CircuitBuilder, {bits.ARRAY_INDEX: [as_select]}, rounds=1)


def _lineage(array: Aggregate) -> list[Aggregate]:
    """The array, then the few versions before it."""
    versions = [array]
    while len(versions) <= _MAX_MERGED_WRITES and (write := versions[-1].last_write):
        versions.append(write.array)
    return versions


def _common_ancestor(arrays: Sequence[Aggregate]) -> tuple[Aggregate | None, list[list[_Write]]]:
    """The latest array that a few writes turn into each of these, and those writes in order."""
    lineages = list(map(_lineage, arrays))
    for ancestor in lineages[0]:
        if all(ancestor in lineage for lineage in lineages):
            since = [reversed(lineage[: lineage.index(ancestor)]) for lineage in lineages]
            return ancestor, [[v.last_write for v in later if v.last_write] for later in since]
    return None, []


def _merging_pays(arrays: Sequence[Aggregate], histories: Sequence[Sequence[_Write]]) -> bool:
    """For a small array: whether every write has a computed index, and then has no other use."""
    writes = [write for history in histories for write in history]
    versions = [write.array for history in histories for write in history[1:]]
    versions += [array for array, history in zip(arrays, histories, strict=True) if history]
    is_computed = all(constant(write.position) is None for write in writes)
    return arrays[0].length > 2 and is_computed and not any(v.is_read for v in versions)
