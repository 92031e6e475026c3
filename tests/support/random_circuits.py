"""Seeded random XLS functions, leaning towards the shapes that the optimiser rewrites."""

import contextlib
import random

from plait.dialects import bits
from plait.dialects.bits import width
from plait.dialects.bits.builder import BitsBuilder
from plait.dialects.bits.layout import bit_count, is_aggregate, join, members
from plait.errors import PlaitError
from plait.ir import ArrayType, BitsType, Function, Module, Region, SymbolRef, TupleType, Value
from plait.text.xls import print_xls

NARROW = (0, 1, 1, 2, 3, 3, 4, 4, 5, 8)
WIDE = (*NARROW, 8, 13, 16, 32, 33, 64)
HUGE = (*WIDE, 65, 130)

BITWISE = (bits.AND, bits.OR, bits.XOR, bits.NAND, bits.NOR)
ARITHMETIC = (bits.ADD, bits.ADD, bits.SUB, bits.SUB, bits.UMUL, bits.SMUL)
BINARY = (*BITWISE, *ARITHMETIC, *ARITHMETIC, *bits.DIVISIONS, *bits.COMPARISONS, *bits.SHIFTS * 2)
UNARY = (bits.NOT, bits.NEG, bits.REVERSE, bits.IDENTITY, bits.ENCODE, *bits.REDUCTIONS)


def random_number(rng, type):
    """A value of the type, often at a boundary."""
    if is_aggregate(type):
        return join([random_number(rng, member) for member in members(type)], type)
    count = bit_count(type)
    half, short = 1 << count >> 1, rng.getrandbits(rng.randint(0, count))
    power = 1 << rng.randint(0, count)
    edges = [0, 1, -1, half, half - 1, short, -short, power, power - 1]
    return rng.choice([*edges, *[rng.getrandbits(count)] * 6]) % (1 << count)


def random_module(seed, widths=WIDE, steps=14, moves=()):
    """`moves` names the methods of `Maker` to build it with, in place of the usual mix."""
    rng, functions = random.Random(seed), {}
    types = [random_type(rng, widths) for _ in range(rng.randint(2, 5))]
    maker = Maker(rng, widths, functions, types, 0, moves)
    made = [maker.step() for _ in range(steps)]
    used = {operand for op in maker.b.ops for operand in op.operands}
    result = maker.b.apply(bits.TUPLE, *[value for value in made if value not in used])
    functions["main"] = maker.function("main", result, "public")
    return Module(functions, name="fuzz", syntax="xls", printer=print_xls)


def random_type(rng, widths, depth=0):
    shape = rng.random() + depth / 10
    if shape < 0.15:
        return ArrayType(random_type(rng, widths, depth + 1), rng.choice([1, 2, 3, 4, 5, 18]))
    if shape < 0.22:
        return TupleType(tuple(random_type(rng, widths, 2) for _ in range(rng.randint(0, 3))))
    return BitsType(rng.choice(widths))


class Maker:
    """Builds one function."""

    def __init__(self, rng, widths, functions, types, depth, moves=()):
        self.moves = moves
        self.rng, self.widths, self.functions, self.depth = rng, widths, functions, depth
        self.b = BitsBuilder()
        self.parameters = [Value(type, f"p{i}") for i, type in enumerate(types)]
        self.pool = list(self.parameters)

    def function(self, name, result, visibility="private"):
        return Function(name, Region(self.parameters, self.b.ops, [result]), visibility)

    def step(self):
        moves = [self.binary] * 4 + [self.select_alike] * 4 + [self.sum, self.select] * 2
        moves += [
            self.unary,
            self.slicing,
            self.aggregate,
            self.aggregate,
            self.chain,
            self.extreme,
        ]
        moves += [self.call]
        moves = [getattr(self, name) for name in self.moves] or moves
        moves = [move for move in moves if self.depth < 2 or move != self.call]
        while True:
            with contextlib.suppress(PlaitError):  # The type rules refuse what makes no sense.
                self.pool.append(self.rng.choice(moves)())
                return self.pool[-1]

    def width(self):
        return self.rng.choice(self.widths)

    def literal(self, type):
        return self.b.apply(bits.LITERAL, type=type, value=random_number(self.rng, type))

    def operand(self, count=None):
        choices = [value for value in self.pool if isinstance(value.type, BitsType)]
        if not choices or self.rng.random() < 0.2:
            return self.literal(BitsType(self.width() if count is None else count))
        value = self.rng.choice(choices + choices[-3:])
        if count is None or count == width(value):
            return value
        if count < width(value):
            return self.b.slice(value, self.rng.choice([0, 0, width(value) - count]), count)
        kind = self.rng.choice([bits.ZERO_EXT, bits.SIGN_EXT] if width(value) else [bits.ZERO_EXT])
        return self.b.apply(kind, value, new_bit_count=count)

    def of_type(self, type):
        if isinstance(type, BitsType):
            return self.operand(type.width)
        choices = [value for value in self.pool if value.type == type]
        if choices and self.rng.random() < 0.6:
            return self.rng.choice(choices)
        if self.rng.random() < 0.3:
            return self.literal(type)
        kind = bits.ARRAY if isinstance(type, ArrayType) else bits.TUPLE
        return self.b.apply(kind, *map(self.of_type, members(type)))

    def applied(self, kind, left, right):
        is_product = kind in (bits.UMUL, bits.SMUL)
        return self.b.apply(kind, left, right, type=left.type if is_product else None)

    def binary(self):
        kind, count = self.rng.choice(BINARY), self.width()
        if kind in (bits.UMUL, bits.SMUL) and self.rng.random() < 0.5:
            return self.b.apply(kind, self.operand(), self.operand(), type=BitsType(count))
        if kind in BITWISE:
            return self.b.apply(kind, *[self.operand(count) for _ in range(self.rng.randint(1, 3))])
        right = self.operand(None if kind in bits.SHIFTS else count)
        if self.rng.random() < 0.25:
            right = self.literal(right.type)
        return self.applied(kind, self.operand(count), right)

    def unary(self):
        if self.rng.random() < 0.2:
            return self.b.apply(bits.ONE_HOT, self.operand(), lsb_prio=self.rng.random() < 0.5)
        return self.b.apply(self.rng.choice(UNARY), self.operand())

    def slicing(self):
        x, y, z, count = self.operand(), self.operand(), self.operand(), self.width()
        pair = TupleType((BitsType(count),) * 2)
        return self.rng.choice(
            [
                lambda: self.b.apply(bits.BIT_SLICE, x, start=self.width(), width=count),
                lambda: self.b.apply(bits.DYNAMIC_BIT_SLICE, x, y, width=count),
                lambda: self.b.apply(bits.BIT_SLICE_UPDATE, x, y, z),
                lambda: self.b.apply(bits.CONCAT, x, y, z),
                lambda: self.b.apply(bits.DECODE, x, width=count),
                lambda: self.b.apply(self.rng.choice([bits.UMULP, bits.SMULP]), x, y, type=pair),
            ]
        )()

    def sum(self):
        total = self.operand()
        for _ in range(self.rng.randint(2, 5)):
            count = max(1, width(total) + self.rng.choice([0, 0, 1, 3, -1]))
            total = self.b.resize(total, min(count, max(self.widths)), self.rng.random() < 0.5)
            kind = self.rng.choice(ARITHMETIC)
            is_product = kind in (bits.UMUL, bits.SMUL)
            other = self.literal(total.type) if is_product else self.operand(width(total))
            total = self.applied(kind, *self.rng.sample([total, other], 2))
        return total

    def selector(self, count):
        """Often one about which something can be known."""
        b, code = self.b, self.operand(self.rng.randint(2, 4))
        tests = [bits.EQ] * 6 + list(bits.COMPARISONS)
        return self.rng.choice(
            [
                lambda: self.operand(count),
                lambda: b.apply(bits.ONE_HOT, self.operand(count - 1), lsb_prio=width(code) < 4),
                lambda: b.slice(
                    b.apply(bits.ONE_HOT, self.operand(count), lsb_prio=True), 0, count
                ),
                lambda: b.apply(bits.DECODE, code, width=count),
                lambda: b.apply(bits.SHLL, b.literal(self.rng.choice([1, 1, 3]), count), code),
                lambda: b.concat(
                    *[b.apply(self.rng.choice(tests), code, b.like(code, i)) for i in range(count)]
                ),
            ]
        )()

    def choice(self, arms):
        kind = self.rng.choice([*bits.SELECTS, bits.ONE_HOT_SEL])
        if kind is bits.SEL:
            count = (len(arms) - 1).bit_length() + self.rng.choice([0, 0, 2])
            return self.b.apply(kind, self.operand(count), *arms)
        return self.b.apply(kind, self.selector(len(arms) - (kind is bits.PRIORITY_SEL)), *arms)

    def select(self):
        type = random_type(self.rng, self.widths)
        if self.rng.random() < 0.1:
            return self.b.apply(bits.GATE, self.operand(1), self.of_type(type))
        return self.choice([self.of_type(type) for _ in range(self.rng.randint(2, 5))])

    def select_alike(self):
        """Arms for select lifting, and for sharing."""
        groups = [ARITHMETIC, bits.SHIFTS, list(bits.COMPARISONS), BITWISE, bits.DIVISIONS]
        group = self.rng.choice(groups)
        kinds, count = self.rng.choice([group, [self.rng.choice(group)]]), self.width()
        shared, order, arms = self.operand(count), self.rng.choice([1, -1]), []
        for _ in range(self.rng.randint(2, 4)):
            first = shared if self.rng.random() < 0.8 else self.operand(count)
            arms.append(
                self.applied(self.rng.choice(kinds), *[first, self.operand(count)][::order])
            )
        if self.rng.random() < 0.4:
            extra = self.rng.choice([shared, self.of_type(arms[0].type)])
            arms.insert(self.rng.randint(0, len(arms)), extra)
        return self.choice(arms)

    def chain(self):
        value = self.operand()
        for _ in range(self.rng.randint(2, 6)):
            arms = self.rng.sample([value, self.operand(width(value))], 2)
            value = self.b.apply(bits.SEL, self.operand(1), *arms)
        return value

    def guarded(self):
        """Nested selects on tests of two values, whose arms are made of the same two."""
        b, x = self.b, self.operand(self.rng.randint(2, 6))
        y = self.operand(width(x))
        values, tests = [x, y, self.literal(x.type), self.literal(x.type)], []
        for _ in range(3):
            sides = self.rng.choice([x, x, y]), self.rng.choice(values)
            tests.append(b.apply(self.rng.choice(list(bits.COMPARISONS)), *sides))
        tests += [b.sign(x), b.apply(self.rng.choice(BITWISE), *self.rng.sample(tests, 2))]
        for _ in range(self.rng.randint(3, 9)):
            first, second, third = self.rng.choices(values + values[-2:] * 2, k=3)
            kind = self.rng.choice([bits.SEL] * 6 + [bits.PRIORITY_SEL, bits.NEG, None, None, None])
            if kind is bits.SEL:
                values.append(b.apply(kind, self.rng.choice(tests), first, second))
            elif kind is bits.PRIORITY_SEL:
                selector = b.concat(*self.rng.sample(tests, 2))
                values.append(b.apply(kind, selector, first, second, third))
            elif kind is bits.NEG:
                arms = self.rng.sample([first, b.apply(kind, first)], 2)
                values.append(b.apply(bits.SEL, self.rng.choice(tests), *arms))
            else:
                kind = self.rng.choice([*ARITHMETIC, *bits.SHIFTS])
                values.append(self.applied(kind, self.rng.choice([x, y, first]), second))
        return values[-1]

    def network(self):
        """Sums or parities with terms in common, and tests of overlapping bits for zero."""
        b, kind = self.b, self.rng.choice([bits.ADD, bits.XOR, bits.XOR])
        values = [self.operand(count := self.rng.randint(3, 12))]
        values += [self.operand(count) for _ in range(5)]
        for _ in range(self.rng.randint(4, 12)):
            x, y = self.rng.sample(values, 2)
            if kind is bits.XOR and self.rng.random() < 0.3:  # A step of a shift register.
                x = b.shifted_left(y, 1)
                values.append(b.choose(b.sign(y), b.apply(kind, x, self.literal(x.type)), x))
            else:
                values.append(b.apply(kind, x, b.invert(y) if self.rng.random() < 0.1 else y))
        fill, word = self.rng.choice([0, -1]), b.concat(*values[:2])
        parts = [b.above(word, self.rng.randrange(count)) for _ in range(3)]
        return b.concat(*values[-5:], *[b.apply(bits.EQ, x, b.like(x, fill)) for x in parts])

    def extreme(self):
        x = self.operand()
        y = self.operand(width(x))
        tests = [self.b.apply(kind, x, y) for kind in self.rng.sample(list(bits.COMPARISONS), 3)]
        picks = [self.b.apply(bits.SEL, test, *self.rng.sample([x, y], 2)) for test in tests]
        return self.b.apply(bits.ARRAY, *picks)

    def aggregate(self):
        choices = [value for value in self.pool if is_aggregate(value.type)]
        whole = self.rng.choice([*choices, self.of_type(random_type(self.rng, self.widths, -3))])
        b, type = self.b, whole.type
        if self.rng.random() < 0.15:
            return b.apply(self.rng.choice([bits.EQ, bits.NE]), whole, self.of_type(type))
        if not isinstance(type, ArrayType):
            return b.apply(bits.TUPLE_INDEX, whole, index=self.rng.randint(0, 2))
        path, element = [], type
        while isinstance(element, ArrayType) and self.rng.random() < 0.9:
            path, element = [*path, self.operand()], element.element
        return self.rng.choice(
            [
                lambda: b.apply(bits.ARRAY_INDEX, whole, *path),
                lambda: b.apply(bits.ARRAY_INDEX, whole, *path),
                lambda: b.apply(bits.ARRAY_UPDATE, whole, self.of_type(element), *path),
                lambda: b.apply(bits.ARRAY_SLICE, whole, self.operand(), width=len(path) + 1),
                lambda: b.apply(bits.ARRAY_CONCAT, whole, self.of_type(type)),
            ]
        )()

    def memory(self):
        """A few writes to an array, perhaps a choice among its versions, and perhaps a read."""
        arrays = [value for value in self.pool if isinstance(value.type, ArrayType)]
        fresh = ArrayType(random_type(self.rng, self.widths), self.rng.randint(2, 5))
        versions = [self.rng.choice(arrays) if arrays else self.of_type(fresh)]
        for _ in range(self.rng.randint(1, 3)):
            old, new = self.rng.choice(versions), self.of_type(versions[0].type.element)
            versions.append(self.b.apply(bits.ARRAY_UPDATE, old, new, self.operand(3)))
        if self.rng.random() < 0.5:
            versions.append(self.choice(self.rng.choices(versions, k=self.rng.randint(2, 3))))
        self.pool += versions[1:]
        if self.rng.random() < 0.5:
            return versions[-1]
        return self.b.apply(bits.ARRAY_INDEX, self.rng.choice(versions), self.operand(3))

    def lookups(self):
        """A choice among reads of a few arrays, many of them constant, often at the same index."""
        type = ArrayType(random_type(self.rng, self.widths), self.rng.randint(2, 5))
        arrays = [self.rng.choice([self.literal, self.of_type])(type) for _ in range(3)]
        indices = [self.operand(3)] * 3 + [self.operand()]
        pairs = zip(self.rng.choices(arrays, k=3), self.rng.choices(indices, k=3), strict=True)
        return self.choice([self.b.apply(bits.ARRAY_INDEX, *pair) for pair in pairs])

    def callee(self, types, result):
        maker = Maker(self.rng, self.widths, self.functions, types, self.depth + 1, self.moves)
        for _ in range(2):
            maker.step()
        name = f"helper{len(self.functions)}"
        self.functions[name] = maker.function(name, maker.of_type(result))
        return SymbolRef(name)

    def call(self):
        b, kind = self.b, self.rng.choice(bits.CALLS)
        state, fixed = self.rng.choice(self.pool), self.operand()
        if kind is bits.INVOKE:
            callee = self.callee([state.type, fixed.type], fixed.type)
            return b.apply(kind, state, fixed, type=fixed.type, to_apply=callee)
        if kind is bits.MAP:
            array, callee = (
                self.of_type(ArrayType(state.type, 2)),
                self.callee([state.type], fixed.type),
            )
            return b.apply(kind, array, type=ArrayType(fixed.type, 2), to_apply=callee)
        body = self.callee([BitsType(8), state.type, fixed.type], state.type)
        if kind is bits.DYNAMIC_COUNTED_FOR:
            return b.apply(kind, state, self.operand(2), self.operand(3), fixed, body=body)
        trips, stride = self.rng.randint(0, 3), self.rng.randint(1, 3)
        return b.apply(kind, state, fixed, trip_count=trips, stride=stride, body=body)
