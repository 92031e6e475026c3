"""What computing and storing cost. The unit is a cycle of one core on sixteen float32 elements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from plait.backend.kernel.combiners import is_pointwise
from plait.backend.kernel.elements import is_matrix_product, is_reduction
from plait.backend.kernel.nodes import Node
from plait.dialects import chlo
from plait.dialects import stablehlo as hlo
from plait.dialects.stablehlo.rounding import summed_count
from plait.ir import ElementType, Kind, Op, OpDef, Trait, Value

LOAD = 1.0
_FUNCTION = 16.0  # Any op that the table leaves out: a logarithm, a sine and the like.
_SIMPLE = (
    *(hlo.ADD, hlo.SUBTRACT, hlo.MULTIPLY, hlo.NEGATE, hlo.ABS, hlo.CONVERT, hlo.BITCAST_CONVERT),
    *(hlo.AND, hlo.OR, hlo.XOR, hlo.NOT, hlo.COMPARE, hlo.SELECT, hlo.IS_FINITE, chlo.SQUARE),
    *(hlo.SHIFT_LEFT, hlo.SHIFT_RIGHT_LOGICAL, hlo.SHIFT_RIGHT_ARITHMETIC),
    *(hlo.REAL, hlo.IMAG, hlo.COMPLEX, chlo.CONJ, hlo.FLOOR, hlo.CEIL, hlo.ROUND_NEAREST_EVEN),
)
_CYCLES: dict[OpDef, float] = {
    **dict.fromkeys(_SIMPLE, 0.7),
    **dict.fromkeys((hlo.MAXIMUM, hlo.MINIMUM, hlo.CLAMP, hlo.SIGN), 1.5),
    **dict.fromkeys((hlo.EXPONENTIAL, hlo.DIVIDE, hlo.RSQRT), 9.0),
    **dict.fromkeys((hlo.POWER, hlo.ATAN2, hlo.REMAINDER, chlo.LGAMMA, chlo.DIGAMMA), 48.0),
}
_DIVISION_INSTRUCTIONS = 3
_MOST_SOURCES = 16
_MOST_COST = 1e6


def op_cost(kind: OpDef, element: ElementType) -> float:
    scale = 8 if element.kind is Kind.COMPLEX else 2 if element.bits == 64 else 1
    return _CYCLES.get(kind, _FUNCTION) * scale


class Machine(NamedTuple):
    """What fusion must know of a target."""

    slowness: float  # How many times as long as this table says its arithmetic takes.
    launch: float  # What one more kernel costs, to compile as well as to run, times elements.
    cached_bytes: int  # The largest tensor that stays in a cache from one kernel to the next.

    def traffic(self, value: Value) -> float:
        """The cost of one trip between the registers and wherever a tensor of this size lives."""
        type = value.tensor
        per_line = 2.0 if type.nbytes <= self.cached_bytes else 10.0
        return per_line * type.element.dtype.itemsize / 4


class Cone(NamedTuple):
    """An estimate of the work behind each element of a value, back to what is in memory."""

    own: float  # The part that no other value uses.
    whole: float
    sources: frozenset[Value]  # What it reads, or some of that if there is a great deal.
    has_product: bool = False
    owns_product: bool = False  # Whether one lies behind it that nothing else uses.


def stored(value: Value) -> Cone:
    return Cone(LOAD, LOAD, frozenset([value]))


def cones(
    ops: Sequence[Op], results: Sequence[Value], fuses: Callable[[Op], bool]
) -> dict[Value, Cone]:
    uses = Counter([*results, *(value for op in ops for value in set(op.operands))])
    found: dict[Value, Cone] = {}
    for op in ops:
        if op.kind is hlo.OPTIMIZATION_BARRIER:  # The halves of split reductions stay related.
            for result, x in zip(op.results, op.operands, strict=True):
                found[result] = Cone(LOAD, LOAD, found.get(x, stored(x)).sources)
        elif is_matrix_product(op):
            found[op.result] = stored(op.result)._replace(has_product=True, owns_product=True)
        elif fuses(op):
            found.update(dict.fromkeys(op.results, _cone(op, found, uses)))
    return found


def _cone(op: Op, found: Mapping[Value, Cone], uses: Mapping[Value, int]) -> Cone:
    size = max(1, op.results[0].tensor.size)
    reads = summed_count(op) if is_reduction(op) else 1
    own = whole = _step_cost(op) * reads
    sources: frozenset[Value] = frozenset()
    has_product = owns_product = False
    for operand in dict.fromkeys(op.operands):
        cone = found.get(operand) or stored(operand)
        # What is behind a small operand is computed once for many elements.
        share = min(reads, operand.tensor.size / size)
        is_shared = uses[operand] > 1 and cone.own > LOAD
        own += share * (LOAD if is_shared else cone.own)
        whole += share * cone.whole
        has_product |= cone.has_product and share == 1
        owns_product |= cone.owns_product and share == 1 and uses[operand] == 1
        if len(sources) < _MOST_SOURCES:
            sources |= cone.sources
    return Cone(own, min(whole, _MOST_COST), sources, has_product, owns_product)


def reduced_together(ops: Sequence[Op], found: Mapping[Value, Cone]) -> dict[Value, set[Value]]:
    """For each value in memory, those that some reduction reads beside it."""
    partners: dict[Value, set[Value]] = {}
    for op in ops:
        if op.kind is hlo.REDUCE and (cone := found.get(op.results[0])):
            for source in cone.sources:
                partners.setdefault(source, set()).update(cone.sources)
    return partners


def _step_cost(op: Op) -> float:
    if is_pointwise(op):
        return op_cost(op.kind, op.operands[-1].tensor.element)
    if op.kind is hlo.GATHER:
        return 4 * LOAD
    if op.kind in (hlo.PAD, hlo.CONCATENATE, hlo.DYNAMIC_UPDATE_SLICE):
        return 1.0 if op.kind is not hlo.CONCATENATE else len(op.operands)
    return 0.0 if Trait.VIEW in op.kind.traits or not is_reduction(op) else 1.0


def code_size(op: Op) -> float:
    """Roughly how many instructions one copy of the op takes."""
    return 1.5 * _step_cost(op) + 8 * is_reduction(op)


def index_size(element: Node, definition: Node) -> float:
    """The instructions for the divisions that a view adds to an index."""
    before, after = (
        {p for i in x.indices if i.depth for p in i.parts()} for x in (element, definition)
    )
    return _DIVISION_INSTRUCTIONS * len(after - before)
