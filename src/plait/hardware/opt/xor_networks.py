"""Flattens networks of XORs bit by bit, and rebuilds them with fewer gates.

Checksums, scramblers and finite fields are linear: each bit of a result is the parity of some bits
that enter. Written that way, terms that come in twice cancel, and results can share the rest
(`common_pairs`), however the source happened to group them.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from plait.dialects import bits
from plait.dialects.bits import constant, width
from plait.dialects.bits.builder import BitsBuilder
from plait.hardware.analysis.costs import Timing, area
from plait.hardware.opt.common_pairs import MAX_PAIRS, Additions, fewest_additions, pair_count
from plait.ir import Op, OpDef, Rebuilder, Region, Value
from plait.opt.dead_code import without_dead_ops

_MAX_BITS = 100_000  # In all the operands that are read. Each takes a few microseconds.
_MAX_TERMS = 512  # In one parity. A longer one is cut, so that reading a chain takes linear time.
_REACH = 8  # In ops of wiring, behind an XOR.
_MAX_FOLLOWED_BITS = 1_024  # A slice of a wider value is not followed back to it.
_LEAST_SAVING = 0.05  # Of the gates. Less does not repay the loss of the source's words and names.
_MOST_GROWTH = 2  # Of the body's ops, unless its whole area falls by that share too.

_Place = tuple[Value, int]  # One bit of a value.


@dataclass(eq=False, slots=True)
class _Parity:
    """One bit, as the XOR of some terms, with the gates that the body spends on it."""

    terms: frozenset[int]
    is_inverted: bool = False
    level: int = 0
    inputs: Sequence[_Parity] = ()


_CONSTANTS = _Parity(frozenset()), _Parity(frozenset(), True)


def rebuild_xor_networks(body: Region) -> Region:
    """Rebuild the body's XORs, if fewer gates then give the same bits no later."""
    if sum(op.kind in (bits.XOR, bits.XOR_REDUCE) for op in body.ops) < 2:
        return body
    network = _Network(body)
    needed = [parity for root in network.roots for parity in network.words[root]]
    limits: dict[frozenset[int], int] = {}
    for parity in needed:
        if parity.terms:
            limits[parity.terms] = min(parity.level, limits.get(parity.terms, parity.level))
    if pair_count(list(limits)) > MAX_PAIRS:
        return body
    additions = fewest_additions(list(limits), network.levels, list(limits.values()))
    if len(additions.steps) >= (1 - _LEAST_SAVING) * _gate_count(needed):
        return body
    numbers = dict(zip(limits, additions.results, strict=True))
    rebuilt = without_dead_ops(_Rewirer(network, additions, numbers).region(body))
    # Wiring has no area, but simulators are slow on it. In AES, the tables dwarf what is saved.
    is_bloated = len(rebuilt.ops) > _MOST_GROWTH * len(body.ops)
    saves_little = area(rebuilt.ops) > (1 - _LEAST_SAVING) * area(body.ops)
    return body if is_bloated and saves_little else rebuilt


def _gate_count(needed: Iterable[_Parity]) -> int:
    """The two-input gates behind these bits. Synthesis merges those that are equal."""
    gates: dict[frozenset[int], int] = {}
    pending = list(needed)
    seen = set(pending)
    for parity in pending:
        pending += (fresh := set(parity.inputs) - seen)
        seen |= fresh
        if len(parity.inputs) > 1:
            gates.setdefault(parity.terms, len(parity.inputs) - 1)
    return sum(gates.values())


class _Network:
    """The values that XORs and wiring make. `roots` holds those that anything else uses."""

    def __init__(self, body: Region) -> None:
        self.ready = Timing(body).ready
        self.places: list[_Place] = []  # Of each term.
        self.levels: list[int] = []
        self.words: dict[Value, Sequence[_Parity]] = {}  # The lowest bit first.
        self.bits_left = _MAX_BITS
        linear: set[Value] = set()
        used = list(body.results)
        for op in body.ops:
            starts = op.kind in (bits.XOR, bits.XOR_REDUCE) or _is_masked_bit(op)
            word = self._linear(op) if starts or not linear.isdisjoint(op.operands) else None
            if word and all(len(parity.terms) <= _MAX_TERMS for parity in word):
                self.words[op.result] = word
                linear.add(op.result)
            else:
                used += op.operands
        self.roots = dict.fromkeys(value for value in used if value in linear)

    def word(self, value: Value, reach: int) -> Sequence[_Parity]:
        """Wiring is followed back, so that a bit is one term by whichever way it comes in."""
        if value not in self.words:
            # A literal is constant however far back it is met: it may also be a mask.
            op = value.made_by(bits.LITERAL, *(_WIRING if reach else ()))
            is_small = op and all(width(operand) <= _MAX_FOLLOWED_BITS for operand in op.operands)
            word = self._linear(op, reach - 1) if op and is_small else None
            self.words[value] = word or [self._term(value, i) for i in range(width(value))]
        return self.words[value]

    def _term(self, value: Value, position: int) -> _Parity:
        self.places.append((value, position))
        self.levels.append(level := int(self.ready[value]))
        return _Parity(frozenset([len(self.places) - 1]), level=level)

    def _linear(self, op: Op, reach: int = _REACH) -> Sequence[_Parity] | None:
        """The op's bits, if each is the parity of some of its operands' bits."""
        if op.kind is bits.LITERAL:
            return [_CONSTANTS[op["value"] >> i & 1] for i in range(width(op.result))]
        is_two_way = op.kind is bits.SEL and len(op.operands) == 3 and width(op.operands[0]) == 1
        is_mask = op.kind is bits.AND and len(op.operands) == 2 and constant(op.operands[1])
        if not (is_two_way or is_mask or op.kind in (*_WIRING, bits.XOR, bits.XOR_REDUCE)):
            return None
        # A slice of a word that has been read costs only its own width.
        fresh = [v for v in op.operands if op.kind is not bits.BIT_SLICE or v not in self.words]
        self.bits_left -= width(op.result) + sum(map(width, fresh))
        if self.bits_left < 0:
            return None
        words = [self.word(operand, reach) for operand in op.operands]
        if is_two_way:
            return _conditional_inversion(words[0][0], *words[1:])
        if is_mask:
            return [x if kept.is_inverted else kept for x, kept in zip(*words, strict=True)]
        if op.kind in _WIRING:
            return _WIRING[op.kind](op, *words)
        return list(map(_xor, words if op.kind is bits.XOR_REDUCE else zip(*words, strict=True)))


_WIRING: dict[OpDef, Callable[..., Sequence[_Parity]]] = {
    bits.NOT: lambda op, x: [_xor([bit, _CONSTANTS[1]]) for bit in x],
    bits.BIT_SLICE: lambda op, x: x[op["start"] : op["start"] + op["width"]],
    bits.CONCAT: lambda op, *parts: [bit for part in reversed(parts) for bit in part],
    bits.SIGN_EXT: lambda op, x: [*x, *[x[-1]] * (width(op.result) - len(x))],
    bits.REVERSE: lambda op, x: x[::-1],
}


def _is_masked_bit(op: Op) -> bool:
    """Whether it is a constant or else zero, as one bit says: the feedback of a shift register."""
    return op.kind is bits.SEL and all(constant(arm) is not None for arm in op.operands[1:])


def _xor(parities: Sequence[_Parity]) -> _Parity:
    terms = functools.reduce(operator.xor, [parity.terms for parity in parities])
    is_inverted = sum(parity.is_inverted for parity in parities) % 2 == 1
    inputs = [parity for parity in parities if parity.terms]
    level = max(sum(1 << parity.level for parity in inputs) - 1, 0).bit_length()
    return _Parity(terms, is_inverted, level, inputs)


def _conditional_inversion(
    condition: _Parity, if_false: Sequence[_Parity], if_true: Sequence[_Parity]
) -> list[_Parity] | None:
    """A select is linear if its arms differ by a constant."""
    pairs = list(zip(if_false, if_true, strict=True))
    if any(a.terms != b.terms for a, b in pairs):
        return None
    return [a if a.is_inverted == b.is_inverted else _xor([a, condition]) for a, b in pairs]


class _Rewirer(Rebuilder[BitsBuilder]):
    """Builds each root from the new gates, with one wide `xor` for each level of them."""

    def __init__(
        self, network: _Network, additions: Additions, numbers: dict[frozenset[int], int]
    ) -> None:
        super().__init__(BitsBuilder(folder=lambda op: None))  # With a folder, it shares equal ops.
        self.network, self.additions, self.numbers = network, additions, numbers
        self.made: dict[int, _Place] = {}  # Where each gate is, in the new body.

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.result not in self.network.roots:
            return self.keep(op, operands)
        b, word = self.builder, self.network.words[op.result]
        self._make([self.numbers[parity.terms] for parity in word if parity.terms])
        value = self._gathered([self.numbers.get(parity.terms) for parity in word])
        if inverted := sum(parity.is_inverted << i for i, parity in enumerate(word)):
            value = b.apply(bits.XOR, value, b.like(value, inverted))
        value.name = value.name or op.result.name
        return [value]

    def _make(self, wanted: list[int]) -> None:
        first, steps = len(self.network.places), self.additions.steps
        by_level: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        for number in wanted:
            gates = by_level[self.additions.levels[number]]
            if number >= first and number not in self.made and number not in gates:
                gates[number] = steps[number - first]
                wanted += gates[number]
        for _, gates in sorted(by_level.items()):
            if gates:
                sides = map(self._gathered, zip(*gates.values(), strict=True))
                value = self.builder.apply(bits.XOR, *sides)
                self.made |= {number: (value, i) for i, number in enumerate(gates)}

    def _gathered(self, numbers: Iterable[int | None]) -> Value:
        """The terms and gates with these numbers as one word, the lowest first. None is a zero."""
        b, parts = self.builder, []
        for (value, _), run in itertools.groupby(self._places(numbers), lambda place: place[:2]):
            positions = [position for *_, position in run]
            count = len(positions)
            parts.append(b.slice(value, positions[0], count) if value else b.literal(0, count))
        return b.concat(*reversed(parts))

    def _places(self, numbers: Iterable[int | None]) -> Iterator[tuple[Value | None, int, int]]:
        """Each bit's value, how far it moves, and its position. A run that agrees is a slice."""
        for index, number in enumerate(numbers):
            if number is None:
                yield None, 0, 0
            elif number in self.made:
                value, position = self.made[number]
                yield value, index - position, position
            else:
                value, position = self.network.places[number]
                yield self.mapping[value], index - position, position
