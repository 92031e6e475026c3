"""Vector loops: how many lanes they have, and how they are cut into segments, trips and a tail."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from plait.backend.codegen.elements.intrinsics import has_avx512
from plait.backend.codegen.folding import State
from plait.backend.codegen.llvm import Val
from plait.backend.costs import weight
from plait.backend.cpu.estimates import MOST_LANES, native_lanes
from plait.backend.cpu.interleaving import MOST_SHUFFLED_FIELDS
from plait.backend.cpu.scope import Scope, divisor_of
from plait.backend.cpu.unit import KernelCode
from plait.backend.kernel.analysis import Steady, distance, slope, steady_parts, varying
from plait.backend.kernel.nodes import Apply, Load, Node, Reduce, Store, Within
from plait.index import Div, Index, Var
from plait.index.extents import bound, is_fixed, is_multiple, least

Body = Callable[[Scope, State], State]

_MOST_REGISTERS = 4  # For one value. Several hide the latency of long chains.
_MOST_UNROLLED_WEIGHT = 720.0  # Of a loop's body times those registers. It bounds compile time.
# A load or a store that takes its lanes one by one is much code. Others mostly fold into a user.
_STRIDED_WEIGHT, _PLAIN_WEIGHT = 12.0, 0.5
_COLD_VECTOR_BYTES = 32  # Wider ones slow some clocks, which a short kernel never earns back.
_BYTE_TAIL_LANES = 4  # In a tail that gathers bytes, since each masked one is a branch.
_LEAST_TRIPS_PER_REPEAT = 24  # For each trip that is done twice, so that they add at most 4%.


class Width(NamedTuple):
    """The lanes of a vector loop."""

    wide: int  # The lanes of whole trips; 0 if there are none.
    narrow: int  # The lanes of the trips that finish a segment.
    overlaps: bool = False  # Whether the last of those moves back to fit. If not, it is masked.

    def dividing(self, count: int) -> Width:
        """No wider than this, and such that its unmasked trips make up `count` exactly."""
        narrow = math.gcd(self.narrow, count) if self.overlaps else self.narrow
        return Width(self.wide and math.gcd(self.wide, count), narrow, self.overlaps)


def store_width(scope: Scope, stores: Sequence[Store], variable: Var, shortest: int) -> Width:
    """The width of a loop of stores that has `shortest` trips or more.

    Where trips may be repeated, it needs no mask. Without AVX-512 a masked store is slow, and one
    of bytes is a branch for each.
    """
    wide, narrow, _ = width = choose_width(scope.code, stores, variable)
    if scope.code.is_in_place or steady_parts(stores, variable, scope.known):
        return width
    if not has_avx512(scope.code):  # With it, each of these two runs slower than what it replaces.
        repeated = bound(-variable.extent % wide) if wide else 0
        if shortest >= wide and 0 < repeated * _LEAST_TRIPS_PER_REPEAT < least(variable.extent):
            # Wide trips finish it too, as one copy of the body compiles sooner.
            return Width(wide=0, narrow=wide, overlaps=True)
        if _moves_bytes(varying(stores, variable)) and shortest > 1:
            narrow = min(narrow, 1 << (shortest.bit_length() - 1))
    return Width(wide, narrow, overlaps=True) if shortest >= narrow else width


def choose_width(
    code: KernelCode, roots: Sequence[Node], variable: Var, accumulators: int = 0
) -> Width:
    """The lanes for a loop that computes the roots: several registers, if its body is light."""
    target, is_hot, nodes = code.target, code.is_hot, list(varying(roots, variable))
    room = target.vector_bytes if is_hot else min(_COLD_VECTOR_BYTES, target.vector_bytes)
    native = native_lanes(nodes, room)
    narrow = min(native, 1 << (variable.bound - 1).bit_length())
    if not is_hot or variable.bound < narrow:
        may_be_long = not is_fixed(variable.extent) and variable.bound > 2 * narrow
        return Width(narrow if may_be_long or is_multiple(variable.extent, narrow) else 0, narrow)
    size = sum(_unrolling_weight(node, variable) for node in nodes)
    accumulators += sum(len(node.inputs) for node in nodes if isinstance(node, Reduce))
    registers = _MOST_REGISTERS
    while registers > 1 and (
        registers * narrow > min(MOST_LANES, variable.bound)
        or registers * size > _MOST_UNROLLED_WEIGHT
        or registers * accumulators > target.costs.registers // 2
    ):
        registers //= 2
    # A tail gathers what lies far apart, and each byte of that is an instruction of its own.
    gathers_bytes = _moves_bytes(node for node in nodes if _is_strided(node, variable))
    return Width(registers * narrow, min(narrow, _BYTE_TAIL_LANES) if gathers_bytes else narrow)


def _moves_bytes(nodes: Iterable[Node]) -> bool:
    """Whether any loads or stores elements of one or two bytes."""
    return any(isinstance(node, (Load, Store)) and node.element.bits < 32 for node in nodes)


def _unrolling_weight(node: Node, variable: Var) -> float:
    if isinstance(node, Apply):
        return weight(node.kind, node.element)
    return _STRIDED_WEIGHT if _is_strided(node, variable) else _PLAIN_WEIGHT


def _is_strided(node: Node, variable: Var) -> bool:
    step = slope(node.address, variable) if isinstance(node, (Load, Store)) else 0
    return distance(step) > MOST_SHUFFLED_FIELDS


class Segment(NamedTuple):
    """Trips of a vector loop, along which every index that can be affine is."""

    scope: Scope
    variable: Var
    start: Val
    stop: Val
    steady: Mapping[Steady, Val]

    def whole_trips(self, lanes: int, body: Body, state: State = ()) -> tuple[State, Segment]:
        """Run as many full vectors as fit, and give the rest of the segment."""
        end = self.start + ((self.stop - self.start) & -lanes)

        def trip(counter: Val, *state: Val) -> State:
            return body(self.scope.across(self.variable, counter, lanes, None, self.steady), state)

        code = self.scope.code
        return code.loop(self.start, end, lanes, trip, state, code.is_hot), self._replace(start=end)

    def masked_trips(self, lanes: int, body: Body, state: State = ()) -> State:
        """Run the segment with a mask, which turns off the lanes past its end."""
        code = self.scope.code

        def trip(counter: Val, *state: Val) -> State:
            left = code.intrinsic("smin", self.stop - counter, lanes).resize(32)
            mask = code.vector(range(lanes), "i32") < left
            return body(self.scope.across(self.variable, counter, lanes, mask, self.steady), state)

        return code.loop(self.start, self.stop, lanes, trip, state)

    def aligned_trips(self, lanes: int, body: Body, state: State) -> State:
        """As `masked_trips`, with trip `i` in lane `i` modulo `lanes` wherever it starts."""

        def trip(scope: Scope, state: State) -> State:
            assert scope.mask is not None
            early = (self.start - scope.counters[self.variable]).resize(32)
            scope.mask &= scope.code.vector(range(lanes), "i32") >= early
            return body(scope, state)

        return self._replace(start=self.start & -lanes).masked_trips(lanes, trip, state)

    def overlapping_trips(self, lanes: int, body: Body) -> None:
        """Run the segment with no mask: its last trip moves back to fit.

        So the segment, with any `whole_trips` before it, must have `lanes` trips.
        """
        code, last = self.scope.code, self.stop - lanes

        def trip(counter: Val) -> None:
            counter = code.intrinsic("smin", counter, last)
            body(self.scope.across(self.variable, counter, lanes, None, self.steady), ())

        if (length := (self.stop - self.start).known) and lanes < length <= 2 * lanes:
            trip(self.start)
            trip(last)
        else:
            code.loop(self.start, self.stop, lanes, trip)

    def has_tail(self, width: Width) -> bool:
        """Whether whole trips may leave some over.

        Needs a range that starts at a multiple of the width, and stops at one or at the end.
        """
        is_even = width.wide > 0 and is_multiple(self.variable.extent, width.wide)
        return bool(self.steady) or not is_even


def each_segment(
    whole: Segment,
    roots: Sequence[Node],
    body: Callable[[Segment, State], State],
    state: State = (),
) -> State:
    """Cut the loop where its `steady_parts` change, and run `body` on each segment."""
    parts, code = steady_parts(roots, whole.variable, whole.scope.known), whole.scope.code
    if not parts:
        return body(whole, state)

    def trip(start: Val, *state: Val) -> State:
        segment = first_segment(whole._replace(start=start), parts)
        return [segment.stop, *body(segment, state)]

    return code.repeat([whole.start, *state], lambda start, *_: start < whole.stop, trip)[1:]


def first_segment(whole: Segment, parts: Mapping[Steady, int]) -> Segment:
    """The trips until one of the `steady_parts` changes."""
    here, code = whole.scope.inside(whole.variable, whole.start), whole.scope.code
    found = {part: _value_and_length(here, part, step) for part, step in parts.items()}
    lengths = [whole.stop - whole.start, *(length for _, length in found.values())]
    stop = whole.start + functools.reduce(functools.partial(code.intrinsic, "umin"), lengths)
    return whole._replace(stop=stop, steady={part: value for part, (value, _) in found.items()})


def _value_and_length(scope: Scope, part: Steady, step: int) -> tuple[Val, Val]:
    """What a quotient or a condition is at this trip, and for how many trips it stays so."""
    code = scope.code
    if isinstance(part, Div):
        value = scope.scalar(Index(0, {part: 1}))
        divisor = divisor_of(code, part)
        position = scope.scalar(part.argument) - value * divisor
        room = divisor - 1 - position if step > 0 else position
    else:
        assert isinstance(part, Within)
        position, limit = scope.scalar(part.index), code.size(part.limit)
        value = code.compare("ult", position, limit)
        position = position if step > 0 else limit - 1 - position
        # Past the limit this is negative, which as an unsigned length is endless.
        room = (code.select(position < 0, limit.like(0), limit) - 1 - position) & (1 << 62) - 1
    return value, code.binary("udiv", room, abs(step)) + 1


def vector_loop(
    whole: Segment, width: Width, roots: Sequence[Node], body: Callable[[Scope], None]
) -> None:
    """Write a vector loop that carries nothing from trip to trip."""

    def trip(scope: Scope, state: State) -> State:
        body(scope)
        return state

    def emit_segment(segment: Segment, state: State) -> State:
        rest = segment.whole_trips(width.wide, trip)[1] if width.wide else segment
        if segment.has_tail(width):
            (rest.overlapping_trips if width.overlaps else rest.masked_trips)(width.narrow, trip)
        return state

    each_segment(whole, roots, emit_segment)
