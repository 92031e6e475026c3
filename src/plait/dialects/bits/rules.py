"""The type rules of the bits dialect. They accept what XLS's verifier accepts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait.dialects.bits.layout import type_text
from plait.errors import PlaitError
from plait.ir import TOKEN, ArrayType, BitsType, Signature, TupleType, Type, require

BIT = BitsType(1)

# Every op of the dialect has one result.
Rule = Callable[[Signature], Type]


def _exactly(op: Signature, count: int) -> tuple[Type, ...]:
    if len(op.operands) != count:
        raise PlaitError(f"it takes {count} operand{'s' * (count != 1)}, not {len(op.operands)}")
    return op.operands


def _at_least(op: Signature, count: int) -> tuple[Type, ...]:
    if len(op.operands) < count:
        raise PlaitError(f"it takes {count} or more operands, not {len(op.operands)}")
    return op.operands


def _width(type: Type) -> int:
    if not isinstance(type, BitsType):
        raise PlaitError(f"expected bits, not {type_text(type)}")
    return type.width


def _widths(op: Signature, count: int) -> list[int]:
    return [_width(type) for type in _exactly(op, count)]


def _array(type: Type) -> ArrayType:
    if not isinstance(type, ArrayType):
        raise PlaitError(f"expected an array, not {type_text(type)}")
    return type


def _same(types: Sequence[Type]) -> Type:
    for type in types[1:]:
        if type != types[0]:
            raise PlaitError(f"the types {type_text(types[0])} and {type_text(type)} must be equal")
    return types[0]


def _count(op: Signature, attribute: str) -> int:
    count: int = op.attributes[attribute]
    require(count >= 0, f"{attribute} cannot be negative")
    return count


def declared(op: Signature) -> Type:
    return op.declared_types()[0]


def literal(op: Signature) -> Type:
    _exactly(op, 0)
    return declared(op)


def identity(op: Signature) -> Type:
    return _exactly(op, 1)[0]


def unary(op: Signature) -> Type:
    return BitsType(*_widths(op, 1))


def binary(op: Signature) -> Type:
    _widths(op, 2)
    return _same(op.operands)


def variadic(op: Signature) -> Type:
    return BitsType(_width(_same(_at_least(op, 1))))


def reduction(op: Signature) -> Type:
    _widths(op, 1)
    return BIT


def product(op: Signature) -> Type:
    _widths(op, 2)
    return BitsType(_width(declared(op)))


def partial_product(op: Signature) -> Type:
    _widths(op, 2)
    pair = declared(op)
    if not isinstance(pair, TupleType) or len(pair.members) != 2:
        raise PlaitError(f"its result must be a pair, not {type_text(pair)}")
    _width(_same(pair.members))
    return pair


def equality(op: Signature) -> Type:
    require(_same(_exactly(op, 2)) != TOKEN, "tokens cannot be compared")
    return BIT


def ordering(op: Signature) -> Type:
    binary(op)
    return BIT


def shift(op: Signature) -> Type:
    return BitsType(_widths(op, 2)[0])


def zero_extension(op: Signature) -> Type:
    (old,), new = _widths(op, 1), _count(op, "new_bit_count")
    require(new >= old, f"it cannot extend {old} bits to {new}")
    return BitsType(new)


def sign_extension(op: Signature) -> Type:
    require(_widths(op, 1)[0], "bits[0] has no sign")
    return zero_extension(op)


def bit_slice(op: Signature) -> Type:
    (whole,), start, width = _widths(op, 1), _count(op, "start"), _count(op, "width")
    require(start + width <= whole, f"{width} bits from bit {start} do not fit in {whole}")
    return BitsType(width)


def dynamic_bit_slice(op: Signature) -> Type:
    whole, width = _widths(op, 2)[0], _count(op, "width")
    require(width <= whole, f"{width} bits do not fit in {whole}")
    return BitsType(width)


def bit_slice_update(op: Signature) -> Type:
    return BitsType(_widths(op, 3)[0])


def concat(op: Signature) -> Type:
    return BitsType(sum(map(_width, op.operands)))


def decode(op: Signature) -> Type:
    (code,), width = _widths(op, 1), _count(op, "width")
    require(width <= 1 << code, f"{code} bits cannot name {width} positions")
    return BitsType(width)


def encode(op: Signature) -> Type:
    return BitsType(max(_widths(op, 1)[0] - 1, 0).bit_length())


def one_hot(op: Signature) -> Type:
    return BitsType(_widths(op, 1)[0] + 1)


def sel(op: Signature) -> Type:
    selector, *arms = _at_least(op, 2)
    width = _width(selector)
    require(len(arms) <= 1 << width, f"{width} bits cannot choose among {len(arms)} values")
    require(len(arms) > 1 or not width, "it needs a case and a default")
    return _same(arms)


def one_hot_sel(op: Signature) -> Type:
    selector, *arms = _at_least(op, 2)
    require(len(arms) == _width(selector), "it needs one case for each bit of the selector")
    return _same(arms)


def priority_sel(op: Signature) -> Type:
    selector, *arms = _at_least(op, 3)
    require(len(arms) == _width(selector) + 1, "it needs one case for each bit of the selector")
    return _same(arms)


def gate(op: Signature) -> Type:
    condition, data = _exactly(op, 2)
    _same([condition, BIT])
    return data


def tuple_of(op: Signature) -> Type:
    return TupleType(op.operands)


def tuple_index(op: Signature) -> Type:
    (whole,), index = _exactly(op, 1), _count(op, "index")
    if not isinstance(whole, TupleType) or index >= len(whole.members):
        raise PlaitError(f"{type_text(whole)} is not a tuple with an element {index}")
    return whole.members[index]


def array_of(op: Signature) -> Type:
    return ArrayType(_same(_at_least(op, 1)), len(op.operands))


def _indexed(type: Type, indices: Sequence[Type]) -> Type:
    for index in indices:
        _width(index)
        type = _array(type).element
    return type


def array_index(op: Signature) -> Type:
    array, *indices = _at_least(op, 1)
    return _indexed(array, indices)


def array_update(op: Signature) -> Type:
    array, value, *indices = _at_least(op, 2)
    _same([_indexed(array, indices), value])
    return array


def array_slice(op: Signature) -> Type:
    array, start = _exactly(op, 2)
    require(_count(op, "width"), "an array cannot be empty")
    return ArrayType(_indexed(array, [start]), op.attributes["width"])


def array_concat(op: Signature) -> Type:
    arrays = [_array(type) for type in _at_least(op, 1)]
    return ArrayType(_same([a.element for a in arrays]), sum(a.length for a in arrays))


def mapping(op: Signature) -> Type:
    return ArrayType(_array(declared(op)).element, _array(_exactly(op, 1)[0]).length)


def counted_for(op: Signature) -> Type:
    _count(op, "trip_count")
    return _at_least(op, 1)[0]


def dynamic_counted_for(op: Signature) -> Type:
    state, trips, stride, *_ = _at_least(op, 3)
    _width(trips)
    require(_width(stride), "bits[0] cannot be a signed stride")
    return state


def after_all(op: Signature) -> Type:
    return _same([TOKEN, *op.operands])


def min_delay(op: Signature) -> Type:
    _count(op, "delay")
    return _same([TOKEN, *_exactly(op, 1)])


def trace(op: Signature) -> Type:
    token, condition, *_ = _at_least(op, 2)
    _same([condition, BIT])
    return _same([token, TOKEN])


def assertion(op: Signature) -> Type:
    _exactly(op, 2)
    return trace(op)


def cover(op: Signature) -> Type:
    _same([*_exactly(op, 1), BIT])
    return TupleType(())


def send(op: Signature) -> Type:
    token, _, predicate = _exactly(op, 3)
    _same([predicate, BIT])
    return _same([token, TOKEN])


def receive(op: Signature) -> Type:
    """A token and the data; then, unless it is blocking, whether there was any."""
    token, predicate = _exactly(op, 2)
    _same([predicate, BIT])
    result = declared(op)
    if not isinstance(result, TupleType) or len(result.members) < 2:
        raise PlaitError(f"its result must hold a token and the data, not {type_text(result)}")
    valid = () if op.attributes["blocking"] else (BIT,)
    return _same([result, TupleType((_same([token, TOKEN]), result.members[1], *valid))])
