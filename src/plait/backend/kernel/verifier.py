"""Checks what the back ends take for granted about kernels and plans.

Generated code tests nothing as it runs, so a pass that broke one of these rules would corrupt
memory or give a wrong result. The tests verify the result of every pass, and so does PLAIT_DUMP.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from plait.backend.kernel.analysis import distance
from plait.backend.kernel.loops import all_indices
from plait.backend.kernel.nodes import (
    Apply,
    BufferId,
    Combiner,
    Effect,
    Element,
    Kernel,
    Load,
    Node,
    Parameter,
    Reduce,
    Reduced,
    RingBuffer,
    Store,
    Within,
    walk,
)
from plait.backend.kernel.plan import (
    Alias,
    BindLength,
    Control,
    Inherit,
    Launch,
    Plan,
    PlanStep,
    makes,
    reads,
)
from plait.dialects import stablehlo as hlo
from plait.errors import PlaitError
from plait.index import Div, Index, Mod
from plait.index.extents import Length, bound, divide, evaluate, is_fixed, least, lengths_in
from plait.ir import ElementType, Signature, TensorType
from plait.ir.types import BOOL

_WORD_LIMIT = 1 << 63  # Addresses are signed 64-bit numbers of bytes.


class BrokenKernelError(PlaitError):
    """A pass gave a kernel or a plan that would be unsafe to run. It is a fault in plait."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise BrokenKernelError(problem)


def verify_plan(plan: Plan, lengths: frozenset[Length] = frozenset()) -> None:
    """Raise unless each value is made once and before it is read, and each kernel is sound.

    `lengths` are the run-time lengths that the regions around it have bound.
    """
    ready = {*plan.region.arguments, *plan.captures}
    for number, step in enumerate(plan.steps):
        try:
            _require(ready.issuperset(reads(step)), "it reads a value that has no memory yet")
            _require(ready.isdisjoint(makes(step)), "it makes a value that exists already")
            _verify_step(step, lengths)
        except BrokenKernelError as error:
            raise BrokenKernelError(f"step {number} ({type(step).__name__}): {error}") from None
        ready.update(makes(step))
        if isinstance(step, BindLength):
            lengths |= {step.length}
    _require(ready.issuperset(plan.region.results), "no step makes one of the results")


def _verify_step(step: PlanStep, lengths: frozenset[Length]) -> None:
    if isinstance(step, Launch):
        _require(step.kernel.needed_lengths() <= lengths, "it needs a length that has no value yet")
        verify_kernel(step.kernel, [value.tensor for value in step.buffers])
        written = {step.value_of(n) for store in step.kernel.stores for n in store.buffers}
        _require(written.issuperset(step.makes), "it stores nothing in a value that it makes")
    elif isinstance(step, (Alias, Inherit)):
        _require(
            step.value.tensor.nbytes == step.source.tensor.nbytes, "its two values differ in size"
        )
    elif isinstance(step, Control):
        _require(len(step.plans) == len(step.op.regions), "it needs one plan for each region")
        for plan in step.plans:
            verify_plan(plan, lengths)


def verify_kernel(kernel: Kernel, buffers: Sequence[TensorType] | None = None) -> None:
    """Raise unless its variables are bound, its types agree, and its indices fit 64 bits.

    Given the types of its `buffers`, also unless each load and store provably stays in its own.
    """
    rings: dict[BufferId, ElementType] = {}  # Those that earlier stages fill.
    for nest in (*kernel.stages, kernel):
        _require(len(set(nest.loops)) == len(nest.loops), "two loops have one variable")
        _require(nest.ordered.issubset(nest.loops), "an ordered loop is none of its loops")
        for store in nest.stores:
            unbound = store.variables.difference(nest.loops)
            _require(not unbound, f"no loop binds {', '.join(sorted(map(str, unbound)))}")
        nodes = list(walk(nest.stores))
        for index in all_indices(nodes):
            _require(_largest_number(index) < _WORD_LIMIT, f"{index} could overflow 64 bits")
        for node in nodes:
            _require(not isinstance(node, (Element, Parameter)), "a node is left undefined")
            _verify_types(node)
            for buffer, element in _accesses(node):
                assert isinstance(node, (Load, Store))
                if isinstance(buffer, RingBuffer):
                    _verify_ring(node, buffer, element, rings)
                elif buffers is not None:
                    _require(0 <= buffer < len(buffers), f"there is no buffer {buffer}")
                    _verify_access(node, element, buffers[buffer])
        rings |= [x for store in nest.stores for x in _accesses(store)]


def _largest_number(index: Index) -> int:
    """A bound on each number in computing the index, in whatever order its terms are added."""
    atoms = [
        (atom, max(1, -least(atom.low), bound(atom.high)), weight) for atom, weight in index.terms
    ]
    divisors = [bound(atom.divisor) for atom, _, _ in atoms if isinstance(atom, (Div, Mod))]
    total = Index(index.constant).magnitude + sum(
        most * distance(weight) for _, most, weight in atoms
    )
    return max([total, *divisors])


# Types


def _verify_types(node: Node) -> None:
    for index in node.indices:
        is_whole = all(lookup.source.element.is_integer for lookup in index.lookups)
        _require(is_whole, "an index looks up what is no integer")
    if isinstance(node, (Load, Store)):
        _require(node.guard.element is BOOL, "a guard is no boolean")
    if isinstance(node, Apply):
        _verify_op(node)
    elif isinstance(node, Reduce):
        _require(len(set(node.loops)) == len(node.loops), "two loops have one variable")
        _require(_elements(node.inputs) == _elements(node.initial), "a reduction mixes types")
        _verify_combiner(node.combiner, _elements(node.inputs))
    elif isinstance(node, Store):
        _require(len(node.buffers) == len(node.values), "a store needs a value for each buffer")
        combines = node.effect is Effect.COMBINE
        _require(combines == (node.combiner is not None), "a store's effect and combiner disagree")
        if node.combiner is not None:
            _verify_combiner(node.combiner, _elements(node.values))
        is_reduced = all(isinstance(value, Reduced) for value in node.values)
        _require(is_reduced or node.effect is not Effect.SCAN, "a scan stores no reduction")


def _elements(nodes: Iterable[Node]) -> list[ElementType]:
    return [node.element for node in nodes]


def _verify_op(node: Apply) -> None:
    """The op's own type rule judges it, as if it were on tensors of no dimensions."""
    operands = tuple([TensorType((), element) for element in _elements(node.operands)])
    declared = (TensorType((), node.element),)
    try:
        results = node.kind.rule(Signature(operands, dict(node.attributes), (), declared))
    except PlaitError as error:
        raise BrokenKernelError(f"{node.kind.name}: {error}") from None
    _require(tuple(results) == declared, f"{node.kind.name} does not give {node.element}")


def _verify_combiner(combiner: Combiner, elements: Sequence[ElementType]) -> None:
    _require(_elements(combiner.results) == elements, "a combiner gives other types than it takes")
    for node in walk(combiner.results):
        if isinstance(node, Apply):
            _verify_op(node)


# Memory


def _accesses(node: Node) -> Iterator[tuple[BufferId, ElementType]]:
    if isinstance(node, Load):
        yield node.buffer, node.element
    elif isinstance(node, Store):
        yield from zip(node.buffers, _elements(node.values), strict=True)


def _verify_ring(
    access: Load | Store,
    ring: RingBuffer,
    element: ElementType,
    filled: Mapping[BufferId, ElementType],
) -> None:
    """A ring has no bounds to check, since scheduling takes each address modulo its size."""
    is_filled = isinstance(access, Store) or filled.get(ring) is element
    _require(is_filled, f"no earlier stage fills ring {ring.number} with {element}")


def _verify_access(access: Load | Store, element: ElementType, buffer: TensorType) -> None:
    what = "a load" if isinstance(access, Load) else "a store"
    _require(element is buffer.element, f"{what} takes {element} from a buffer of {buffer.element}")
    size = buffer.size
    lows, highs = zip(*_guarded_ranges(access.address, access.guard), strict=True)
    low, high = max(lows, key=least), max(highs, key=lambda high: least(size - high))
    problem = f"{what} at {access.address} could reach {low} to {high}, in {size} elements"
    _require(not (_falls_below_zero(low) or _falls_below_zero(size - 1 - high)), problem)
    reach = _largest_number(access.address) * element.dtype.itemsize
    _require(reach < _WORD_LIMIT, f"{access.address} could overflow 64 bits, in bytes")


def _falls_below_zero(extent: int) -> bool:
    """Whether it does at a corner of the ranges. `least` is too loose for some products."""
    if least(extent) >= 0 or is_fixed(extent):
        return least(extent) < 0
    last = max(lengths_in(extent), key=lambda length: length.order)
    return any(_falls_below_zero(evaluate(extent, {last: end})) for end in (last.low, last.high))


def _guarded_ranges(address: Index, guard: Node) -> Iterator[tuple[int, int]]:
    """Pairs of a least and a greatest address, between each of which it lies if the guard holds.

    Where it says `0 <= row < rows`, and the address is `row * step + rest`, that bounds the first.
    """
    yield address.low, address.high

    def conjuncts(node: Node) -> Sequence[Node]:
        return node.operands if isinstance(node, Apply) and node.kind is hlo.AND else ()

    for test in walk([guard], conjuncts):
        if isinstance(test, Within):
            for step in {1, *[divide(address.weight(atom), w)[0] for atom, w in test.index.terms]}:
                rest, span = address - test.index * step, (test.limit - 1) * step
                if least(step) >= 0:
                    yield rest.low, rest.high + span
                elif bound(step) <= 0:
                    yield rest.low + span, rest.high
