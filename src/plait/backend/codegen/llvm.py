"""Writes LLVM IR as text, with Python's operators and structured control flow.

`llvmlite.ir` builds an object graph and then prints it, which would take longer than LLVM takes
to compile a kernel. No user's name ever reaches this text: values and blocks are numbered.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
# Enough arithmetic on constants to know how often a loop between them runs.
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_}


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def bits_of(scalar: str) -> int:
    return FLOAT_BITS.get(scalar) or (64 if scalar == "ptr" else int(scalar[1:]))


def literal(number: float, scalar: str) -> str:
    if scalar == "half":
        return f"0xH{int(np.float16(number).view(np.uint16)):04X}"
    if scalar in FLOAT_BITS:  # LLVM wants a float as the bits of the double that equals it.
        with np.errstate(over="ignore"):
            exact = float(np.float32(number)) if scalar == "float" else float(number)
        return f"0x{struct.pack('>d', exact).hex()}"
    half = 1 << (bits_of(scalar) - 1)
    return str((int(number) + half) % (2 * half) - half)


class Val:
    """A scalar or a vector in a register.

    Operators take a Python number or a scalar on either side, and repeat it over the lanes.
    Integers are signed, except that `>>` is logical. Float comparisons are false on NaN, except
    `ne`. Operators round once each; nothing is fused or reordered.
    """

    __slots__ = ("code", "lanes", "scalar", "text")

    def __init__(self, code: Code, text: str, scalar: str, lanes: int = 1) -> None:
        self.code = code
        self.text = text
        self.scalar = scalar  # "float", "double", "i1", "i32", "ptr" and so on.
        self.lanes = lanes

    @property
    def type(self) -> str:
        return vector_type(self.scalar, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.scalar in FLOAT_BITS

    @property
    def bits(self) -> int:
        return bits_of(self.scalar)

    @property
    def known(self) -> int | None:
        """The number, if this is a constant of the type that counts loops."""
        is_constant = self.scalar == "i64" and self.text.lstrip("-").isdigit()
        return int(self.text) if is_constant else None

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Val is known only when the code runs")

    def like(self, number: float) -> Val:
        """A constant of this type."""
        return self.code.constant(number, self.scalar, self.lanes)

    def _arithmetic(self, integer: str, floating: str, other: Operand, swap: bool = False) -> Val:
        operands = (other, self) if swap else (self, other)
        return self.code.binary(floating if self.is_float else integer, *operands)

    def _compare(self, integer: str, floating: str, other: Operand) -> Val:
        return self.code.compare(floating if self.is_float else integer, self, other)

    def __add__(self, other: Operand) -> Val:
        return self._arithmetic("add", "fadd", other)

    def __sub__(self, other: Operand) -> Val:
        return self._arithmetic("sub", "fsub", other)

    def __rsub__(self, other: Operand) -> Val:
        return self._arithmetic("sub", "fsub", other, swap=True)

    def __mul__(self, other: Operand) -> Val:
        return self._arithmetic("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Val:
        return self.code.binary("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Val:
        return self.code.binary("fdiv", other, self)

    def __and__(self, other: Operand) -> Val:
        return self.code.binary("and", self, other)

    def __or__(self, other: Operand) -> Val:
        return self.code.binary("or", self, other)

    def __xor__(self, other: Operand) -> Val:
        return self.code.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Val:
        return self.code.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Val:
        return self.code.binary("lshr", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __neg__(self) -> Val:
        return (
            self.code.emit(f"fneg {self}", self.scalar, self.lanes) if self.is_float else 0 - self
        )

    def __invert__(self) -> Val:
        return self ^ -1

    def __lt__(self, other: Operand) -> Val:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Operand) -> Val:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> Val:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> Val:
        return self._compare("sge", "oge", other)

    def eq(self, other: Operand) -> Val:
        return self._compare("eq", "oeq", other)

    def ne(self, other: Operand) -> Val:
        return self._compare("ne", "une", other)

    def cast(self, opcode: str, scalar: str) -> Val:
        """`zext`, `fptosi`, `bitcast` and their kin, lane by lane."""
        if scalar == self.scalar:
            return self
        to = vector_type(scalar, self.lanes)
        return self.code.emit(f"{opcode} {self} to {to}", scalar, self.lanes)

    def resize(self, bits: int, signed: bool = False) -> Val:
        """An integer, truncated or extended."""
        return self.cast("trunc" if bits < self.bits else "sext" if signed else "zext", f"i{bits}")

    def reinterpret(self, scalar: str) -> Val:
        """The same bits, in however many lanes of another type they fill."""
        lanes = self.lanes * self.bits // bits_of(scalar)
        if scalar == self.scalar:
            return self
        return self.code.emit(f"bitcast {self} to {vector_type(scalar, lanes)}", scalar, lanes)

    def splat(self, lanes: int) -> Val:
        return self if lanes == self.lanes else self.code.shuffle(self, [0] * lanes)


Operand = Val | float


class Code:
    """The text of one function, with the declarations and constant tables that it needs."""

    def __init__(self, name: str, features: frozenset[str] = frozenset()) -> None:
        self.name = name
        self.features = features  # The target's, such as "avx512f", "fma" or "neon".
        self.globals: dict[str, str] = {}  # By symbol.
        self.block = "entry"
        self._parameters: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def parameter(self, scalar: str) -> Val:
        value = Val(self, self.fresh(), scalar)
        self._parameters.append(str(value))
        return value

    def emit(self, instruction: str, scalar: str, lanes: int = 1) -> Val:
        name = self.fresh()
        self._lines.append(f"  {name} = {instruction}")
        return Val(self, name, scalar, lanes)

    def do(self, instruction: str) -> None:
        """An instruction that gives no value."""
        self._lines.append(f"  {instruction}")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Put the body's instructions at the start of the function."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def finish(self, result: Val | None = None) -> str:
        """Return from the function, and give the text of a module that holds it."""
        self.do(f"ret {'void' if result is None else result}")
        returns, parameters = "void" if result is None else result.type, ", ".join(self._parameters)
        head = f"define {returns} @{self.name}({parameters}) nounwind {_ATTRIBUTES} {{\nentry:"
        return "\n".join([*self.globals.values(), head, *self._entry, *self._lines, "}\n"])

    # Values

    def constant(self, number: float, scalar: str, lanes: int = 1) -> Val:
        text = literal(number, scalar)
        return Val(self, text if lanes == 1 else f"splat ({scalar} {text})", scalar, lanes)

    def vector(self, numbers: Sequence[float], scalar: str) -> Val:
        if len(numbers) == 1:
            return self.constant(numbers[0], scalar)
        items = ", ".join([f"{scalar} {literal(number, scalar)}" for number in numbers])
        return Val(self, f"<{items}>", scalar, len(numbers))

    def table(self, name: str, numbers: Sequence[float], scalar: str) -> Val:
        """The address of a constant array."""
        if name not in self.globals:
            items = ", ".join([f"{scalar} {literal(number, scalar)}" for number in numbers])
            array = f"[{len(numbers)} x {scalar}] [{items}]"
            self.globals[name] = f"@{name} = private unnamed_addr constant {array}, align 64"
        return Val(self, f"@{name}", "ptr")

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Val]:
        """The operands with equal lanes. Python numbers take the type of the first `Val`."""
        values = [operand for operand in operands if isinstance(operand, Val)]
        lanes, scalar = max(lanes, *[value.lanes for value in values]), values[0].scalar
        return [
            x.splat(lanes) if isinstance(x, Val) else self.constant(x, scalar, lanes)
            for x in operands
        ]

    def binary(self, opcode: str, left: Operand, right: Operand) -> Val:
        a, b = self.alike(left, right)
        if opcode in _FOLDED and a.known is not None and b.known is not None:
            return a.like(_FOLDED[opcode](a.known, b.known))
        return self.emit(f"{opcode} {a}, {b.text}", a.scalar, a.lanes)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Val:
        a, b = self.alike(left, right)
        opcode = "fcmp" if a.is_float else "icmp"
        return self.emit(f"{opcode} {predicate} {a}, {b.text}", "i1", a.lanes)

    def select(self, condition: Val, if_true: Operand, if_false: Operand) -> Val:
        a, b = self.alike(if_true, if_false, lanes=condition.lanes)
        return self.emit(f"select {condition}, {a}, {b}", a.scalar, a.lanes)

    def shuffle(self, first: Val, picks: Sequence[int], second: Val | None = None) -> Val:
        """Lanes picked from `first` followed by `second`, which has the same type."""
        if first.lanes > 1 and len(picks) == 1 and second is None:
            return self.emit(f"extractelement {first}, i32 {picks[0]}", first.scalar)
        if first.lanes == 1 and len(picks) == 1:
            return second if picks[0] and second is not None else first
        unused = f"<{first.lanes} x {first.scalar}> poison"
        sources = [self._as_vector(first), unused if second is None else self._as_vector(second)]
        mask = self.vector(picks, "i32") if any(picks) else self.constant(0, "i32", len(picks))
        return self.emit(f"shufflevector {', '.join(sources)}, {mask}", first.scalar, len(picks))

    def gathered(self, scalars: Sequence[Val]) -> Val:
        vector = Val(self, "poison", scalars[0].scalar, len(scalars))
        for lane, x in enumerate(scalars):
            vector = self.emit(f"insertelement {vector}, {x}, i32 {lane}", x.scalar, len(scalars))
        return vector

    def _as_vector(self, value: Val) -> str:
        if value.lanes > 1:
            return str(value)
        one = f"<1 x {value.scalar}>"
        return f"{one} {self.emit(f'insertelement {one} poison, {value}, i32 0', '').text}"

    def call(self, name: str, arguments: Sequence[Val], scalar: str, lanes: int = 1) -> Val:
        """Call an intrinsic or a C function by its full name. `scalar` may be "void"."""
        if name not in self.globals:
            parameters = ", ".join([argument.type for argument in arguments])
            self.globals[name] = f"declare {vector_type(scalar, lanes)} @{name}({parameters})"
        return self._call(f"@{name}", arguments, scalar, lanes)

    def call_at(self, address: Val, *arguments: Val, returns: str = "void") -> Val:
        """Call a function by its address."""
        return self._call(address.cast("inttoptr", "ptr").text, arguments, returns)

    def _call(self, callee: str, arguments: Sequence[Val], scalar: str, lanes: int = 1) -> Val:
        call = f"call {vector_type(scalar, lanes)} {callee}({', '.join(map(str, arguments))})"
        if scalar == "void":
            self.do(call)
            return Val(self, "", scalar)
        return self.emit(call, scalar, lanes)

    def intrinsic(self, name: str, *operands: Operand, flags: Sequence[bool] = ()) -> Val:
        """An `llvm.` intrinsic whose operands and result share a type, such as `fma` or `smax`."""
        values = self.alike(*operands)
        arguments = values + [self.constant(flag, "i1") for flag in flags]
        first = values[0]
        return self.call(f"llvm.{name}.{suffix(first)}", arguments, first.scalar, first.lanes)

    # Memory

    def stack(self, nbytes: int) -> Val:
        with self.at_entry():
            return self.emit(f"alloca [{nbytes} x i8], align 64", "ptr")

    def offset(self, pointer: Val, index: Val | int, scalar: str = "i8") -> Val:
        """The address `index` elements on. A vector of indices gives a vector of addresses."""
        if not isinstance(index, Val):
            if index == 0:
                return pointer
            index = self.constant(index, "i64")
        lanes = max(pointer.lanes, index.lanes)
        return self.emit(f"getelementptr {scalar}, {pointer}, {index}", "ptr", lanes)

    def load(self, pointer: Val, scalar: str, lanes: int = 1, mask: Val | None = None) -> Val:
        """Load consecutive elements, or gather them. Lanes that `mask` turns off give zero."""
        zero = Val(self, "zeroinitializer", scalar, lanes)
        if pointer.lanes > 1:
            on = self.constant(1, "i1", lanes) if mask is None else mask
            name = f"llvm.masked.gather.{suffix(zero)}.v{lanes}p0"
            return self.call(name, [pointer, self.constant(1, "i32"), on, zero], scalar, lanes)
        if mask is None:
            return self.emit(f"load {zero.type}, {pointer}, align 1", scalar, lanes)
        name = f"llvm.masked.load.{suffix(zero)}.p0"
        return self.call(name, [pointer, self.constant(1, "i32"), mask, zero], scalar, lanes)

    def store(self, value: Val, pointer: Val, mask: Val | None = None) -> None:
        """Store consecutive elements, or scatter them in order of lane."""
        if pointer.lanes > 1:
            on = self.constant(1, "i1", value.lanes) if mask is None else mask
            name = f"llvm.masked.scatter.{suffix(value)}.v{value.lanes}p0"
            self.call(name, [value, pointer, self.constant(1, "i32"), on], "void")
        elif mask is None:
            self.do(f"store {value}, {pointer}, align 1")
        else:
            name = f"llvm.masked.store.{suffix(value)}.p0"
            self.call(name, [value, pointer, self.constant(1, "i32"), mask], "void")

    def store_past_caches(self, value: Val, pointer: Val, alignment: int) -> None:
        """A non-temporal store if the address is aligned, and else a plain one."""

        def aligned() -> list[Val]:
            self.do(f"store {value}, {pointer}, align {alignment}, !nontemporal !{{i32 1}}")
            return []

        def plain() -> list[Val]:
            self.store(value, pointer)
            return []

        self.either((pointer.cast("ptrtoint", "i64") & (alignment - 1)).eq(0), aligned, plain)

    def atomic_load(self, pointer: Val) -> Val:
        return self.emit(f"load atomic i64, {pointer} seq_cst, align 8", "i64")

    def atomic(self, operation: str, pointer: Val, operand: Val | int) -> Val:
        """`add`, `xchg` and their kin on an `i64`. Gives what was there."""
        value = operand if isinstance(operand, Val) else self.constant(operand, "i64")
        return self.emit(f"atomicrmw {operation} {pointer}, {value} seq_cst", "i64")

    # Control flow

    def start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self.block = block

    def jump(self, block: str) -> None:
        self.do(f"br label %{block}")

    def branch(self, condition: Val, if_true: str, if_false: str) -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}")

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        """Run the body only if the scalar `condition` holds."""
        body, after = self.fresh("b"), self.fresh("b")
        self.branch(condition, body, after)
        self.start(body)
        yield
        self.jump(after)
        self.start(after)

    def either(
        self,
        condition: Val,
        if_true: Callable[[], Sequence[Val]],
        if_false: Callable[[], Sequence[Val]],
    ) -> list[Val]:
        """Run one of two bodies, and give the values of the one that ran."""
        yes, no, after = self.fresh("b"), self.fresh("b"), self.fresh("b")
        self.branch(condition, yes, no)
        arms = []
        for block, body in ((yes, if_true), (no, if_false)):
            self.start(block)
            arms.append((body(), self.block))
            self.jump(after)
        self.start(after)
        (firsts, left), (seconds, right) = arms
        return [
            self.emit(f"phi {a.type} [{a.text}, %{left}], [{b.text}, %{right}]", a.scalar, a.lanes)
            for a, b in zip(firsts, seconds, strict=True)
        ]

    def repeat(
        self,
        initial: Sequence[Val],
        condition: Callable[..., Val],
        body: Callable[..., Sequence[Val]],
    ) -> list[Val]:
        """`while condition(*state): state = body(*state)`. Gives the last state."""
        head, inside, after = self.fresh("b"), self.fresh("b"), self.fresh("b")
        before = self.block
        self.jump(head)
        self.start(head)
        phis = len(self._lines)
        self._lines.append("")
        state = [Val(self, self.fresh(), value.scalar, value.lanes) for value in initial]
        self.branch(condition(*state), inside, after)
        self.start(inside)
        following = body(*state)
        self._lines[phis] = "\n".join(
            f"  {now.text} = phi {now.type} [{first.text}, %{before}], [{then.text}, %{self.block}]"
            for now, first, then in zip(state, initial, following, strict=True)
        )
        self.jump(head)
        self.start(after)
        return state

    def loop(
        self,
        start: Val | int,
        stop: Val | int,
        step: Val | int,
        body: Callable[..., Sequence[Val] | None],
        initial: Sequence[Val] = (),
        tight: bool = False,
    ) -> list[Val]:
        """`for i in range(start, stop, step): state = body(i, *state)`, counting in `i64`.

        LLVM spends half of its time on turning addresses into running pointers. Only a `tight`
        loop gains by that, so the others hide their counter from it.
        """
        first = start if isinstance(start, Val) else self.constant(start, "i64")
        end = stop.known if isinstance(stop, Val) else stop
        if first.known is not None and end is not None and isinstance(step, int):
            if end <= first.known:
                return list(initial)
            if end <= first.known + step:
                return list(body(first, *initial) or ())

        def trip(i: Val, *state: Val) -> list[Val]:
            following = body(i, *state) or ()
            after = self.binary("add nsw", i, step)
            return [after if tight else self.emit(f"freeze {after}", "i64"), *following]

        return self.repeat([first, *initial], lambda i, *_: i < stop, trip)[1:]


def suffix(value: Val) -> str:
    """How an overloaded intrinsic's name spells this value's type."""
    scalar = f"f{value.bits}" if value.is_float else value.scalar
    return scalar if value.lanes == 1 else f"v{value.lanes}{scalar}"


# Without these, LLVM splits 512-bit vectors on processors where it prefers 256 bits.
_ATTRIBUTES = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
