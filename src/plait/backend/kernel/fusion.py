"""Cuts a region into kernels.

The ops are visited last to first. Each kernel asks for "the element of value v at index i", so by
the time that an op is reached, every use of it is known, with how often it would be computed.
The op is then either defined inside the kernels that asked, or stored and loaded by them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from plait.backend.costs import CostModel
from plait.backend.kernel import decisions, outliers, updates
from plait.backend.kernel.combiners import combiner_of, is_pointwise
from plait.backend.kernel.cones import code_size, cones, index_size, most_elements, reduced_together
from plait.backend.kernel.decisions import MOST_INSTRUCTIONS, Requests, is_free, reason_to_store
from plait.backend.kernel.elements import define, has_definition
from plait.backend.kernel.group import Demand, FusionGroup
from plait.backend.kernel.nodes import Element, Kernel, Loops, Node, loops_over, write
from plait.backend.kernel.overwrites import READS_OF_PARTS, overwritten_by, reads_first, viewed
from plait.backend.kernel.plan import (
    Alias,
    Allocate,
    BindLength,
    Control,
    Inherit,
    Library,
    Literal,
    Plan,
    PlanStep,
    reads,
)
from plait.dialects import stablehlo as hlo
from plait.dialects.lengths import LENGTH, has_extents
from plait.index import Indices, linearise
from plait.index.extents import UndecidedError
from plait.ir import ElementType, Op, OpDef, Region, Value

# Whether the target generates code for an elementwise op on operands of these types.
CanLower = Callable[[OpDef, Sequence[ElementType]], bool]

_SIBLINGS_TRIED = 8  # The latest kernels that a value may join. A bound keeps fusion linear.
_BUFFER_INSTRUCTIONS = 8  # What each buffer adds to a kernel's size, so that it has few streams.
_NEEDED = "it is a result, or a step outside kernels reads it"


def fuse(region: Region, can_lower: CanLower, costs: CostModel) -> Plan:
    """Cut a region into kernels, and give the steps that run them.

    It needs a region with no calls or tuples, on which `prepare` has run.

    >>> from plait.report.examples import show_pass
    >>> show_pass("fuse", lambda x: -x.T.max(axis=1), (100, 8))
    before:
      func.func public @main(%x: tensor<100x8xf32>) -> tensor<8xf32> {
        %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<100x8xf32>) -> tensor<8x100xf32>
        %1 = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %2 = stablehlo.reduce(%0 init: %1) applies stablehlo.maximum across dimensions = [1] :
            (tensor<8x100xf32>, tensor<f32>) -> tensor<8xf32>
        %3 = stablehlo.negate %2 : tensor<8xf32>
        return %3 : tensor<8xf32>
      }
    after:
      plan(v0: f32[100, 8]):
          v1: f32[8] = launch:  # it is a result, or a step outside kernels reads it
              for i in range(8):
                  r0 = -inf
                  for j in range(100):
                      r0 = maximum(r0, v0[8 * j + i])
                  v1[i] = negate(r0)
          return v1
    """
    return _Fuser(region, can_lower, costs, lambda value: False).plan()


class _Fuser:
    def __init__(
        self,
        region: Region,
        can_lower: CanLower,
        costs: CostModel,
        is_gone: Callable[[Value], bool],
    ) -> None:
        """`is_gone` says whether an outer value is overwritten before the region runs."""
        self.region, self.can_lower, self.costs = region, can_lower, costs
        ops = [*_free_ops_behind(region.captures(), is_gone), *region.ops]
        self.overwrites = {op: overwritten_by(op) for op in ops}
        self.ops = reads_first(ops, self.overwrites)
        self.is_gone, self.times = is_gone, {op: time for time, op in enumerate(self.ops)}
        self.gone_at = {x: self.times[op] for op in self.ops[::-1] for x in self.overwrites[op]}
        self.cones = cones(self.ops, region.results, self._fuses, costs)
        self.reduced_with = reduced_together(self.ops, self.cones)
        self.steps: list[PlanStep | FusionGroup] = []  # Last first.
        self.groups: list[FusionGroup] = []
        self.requests: dict[Op, dict[FusionGroup, list[Element]]] = defaultdict(dict)
        # For each value that must be in memory, the position of the earliest step that needs it.
        self.needed = dict.fromkeys(region.results, -1)
        self.aliases: dict[Value, Value] = {}
        # The position of the earliest step that overwrites each value, and of each update's start.
        self.overwritten: dict[Value, int] = {}
        self.updated: dict[Value, int] = {}

    def plan(self) -> Plan:
        for op in reversed(self.ops):
            requests = self.requests.pop(op, {})
            is_needed = any(result in self.needed for result in op.results)
            if requests or is_needed or op.has_effects():
                self._place(op, requests, is_needed)
                self.overwritten |= dict.fromkeys(self.overwrites[op], len(self.steps) - 1)
        steps: list[PlanStep] = []
        for planned in reversed(self.steps):
            step = planned.launch() if isinstance(planned, FusionGroup) else planned
            steps += [*self._aliases_for(reads(step)), step]
        steps += self._aliases_for(self.region.results)
        local = {*self.region.arguments, *(result for op in self.ops for result in op.results)}
        used = [*(value for step in steps for value in reads(step)), *self.region.results]
        return Plan(
            self.region, tuple(steps), tuple(dict.fromkeys(v for v in used if v not in local))
        )

    def _fuses(self, op: Op) -> bool:
        """Whether kernels can compute the op's elements one by one."""
        if op.kind is hlo.CONSTANT:
            return bool(op["value"].is_splat)
        if op.kind is hlo.REDUCE_WINDOW and updates.scanned_dimension(op) is not None:
            return False
        if outliers.seeks_outliers(op):
            return False
        if op.kind is hlo.DYNAMIC_UPDATE_SLICE:
            return not decisions.updates_in_place(op)
        return has_definition(op) and self._is_generated(op)

    def _is_generated(self, op: Op) -> bool:
        if is_pointwise(op):
            return self.can_lower(op.kind, [x.tensor.element for x in op.operands])
        return all(
            combiner_of(region) is not None and all(map(self._is_generated, region.ops))
            for region in op.regions
        )

    def _place(self, op: Op, requests: Requests, is_needed: bool) -> None:
        """Add the steps that make the op, or define it in the kernels that asked for it."""
        if op.kind in (hlo.WHILE, hlo.IF, hlo.CASE):
            self._add(Control(op, tuple(self._plans_inside(op)), op.operands, op.results))
        elif op.kind is LENGTH:
            self._alias(op.result, op.operands[0], requests)
            self._add(BindLength(op["length"], op.operands[0]))
        elif not op.has_effects() and not any(map(most_elements, op.results)):
            self._add(*map(Allocate, op.results))
        elif op.kind is hlo.OPTIMIZATION_BARRIER:
            for result, operand in zip(op.results, op.operands, strict=True):
                self._alias(result, operand, requests)
        elif op.kind is hlo.CONCATENATE and decisions.writes_by_parts(op, requests, is_needed):
            for kernel in reversed(list(updates.concatenated_parts(op))):
                self._add_kernel(kernel, op, "it is a concatenation, written part by part")
            self._add(Allocate(op.result))
        elif self._fuses(op):
            self._place_fusable(op, requests, is_needed)
        elif op.kind is hlo.CONSTANT:
            self._add(Literal(op))
        elif op.kind is hlo.DYNAMIC_UPDATE_SLICE:
            self._update(op, updates.slice_update(op))
        elif outliers.seeks_outliers(op):
            self._seek_outliers(op, requests)
        elif op.kind is hlo.SCATTER and self._is_generated(op):
            self._update(op, updates.scatter(op))
        elif op.kind is hlo.REDUCE_WINDOW and self._is_generated(op):
            dimension = updates.scanned_dimension(op)
            assert dimension is not None
            self._add_kernel(updates.running_total(op, dimension), op, "it is a running total")
            self._add(*map(Allocate, op.results))
        elif has_extents(op):
            raise UndecidedError  # A library needs exact shapes.
        else:
            self._add(Library.of(op))

    def _plans_inside(self, control: Op) -> list[Plan]:
        """A loop overwrites its state before its regions run. An arm orders its own reads."""
        start = self.times[control] + (control.kind is hlo.WHILE)

        def is_gone(value: Value) -> bool:
            return self.gone_at.get(value, start) < start or self.is_gone(value)

        return [_Fuser(x, self.can_lower, self.costs, is_gone).plan() for x in control.regions]

    def _place_fusable(self, op: Op, requests: Requests, is_needed: bool) -> None:
        reason = self._overwrite_hazard(op, requests) or self._reason_to_store(op, requests)
        if not reason and (is_free(op) or not is_needed):
            for group, elements in requests.items():
                self._define(group, elements)
            requests = {}
        if not reason and not is_needed:
            return
        if op.kind is hlo.RESHAPE:
            self._alias(op.result, op.operands[0], requests)
        else:
            self._store(op, requests, reason or _NEEDED)

    def _reason_to_store(self, op: Op, requests: Requests) -> str:
        return reason_to_store(op, requests, self.cones[op.results[0]], self.costs)

    def _overwrite_hazard(self, op: Op, requests: Requests) -> str:
        """Why the op must be stored before an update in place; empty if it need not be.

        Reading a part of a buffer late would force a copy of the whole before its update.
        """
        if op.kind in READS_OF_PARTS:
            last_use = min([group.position for group in requests], default=len(self.steps))
            if last_use < self._deadline(op):
                return "what it reads is updated in place before it is used"
        positions = {group.position for group in requests}
        for source in () if is_free(op) else self.cones[op.results[0]].sources:
            is_its_update = self.updated.get(source, 0) - 1 in positions
            if is_its_update and most_elements(op.results[0]) <= most_elements(source):
                return "it updates, in place, what it reads"
        return ""

    def _deadline(self, read: Op) -> int:
        """The position of the first step that overwrites what a slice or a gather reads, or -1."""
        sources = [*viewed(read.operands[0]), *self.cones[read.results[0]].sources]
        return max([self.overwritten.get(source, -1) for source in sources])

    # Steps

    def _add(self, *steps: PlanStep) -> None:
        for step in steps:
            self.needed.update(dict.fromkeys(reads(step), len(self.steps)))
            self.steps.append(step)

    def _alias(self, value: Value, source: Value, requests: Requests) -> None:
        """Give a value its source's memory.

        An alias does no work, so its source is needed no sooner than it is.
        """
        users = [self.needed.get(x, -1) for x in (value, source)] + [g.position for g in requests]
        self.needed[source], self.aliases[value] = max(users), source

    def _aliases_for(self, values: Iterable[Value]) -> list[PlanStep]:
        found: list[PlanStep] = []
        for value in values:
            chain: list[PlanStep] = []
            while source := self.aliases.pop(value, None):
                chain.append(Alias(value, source))
                value = source
            found += reversed(chain)
        return found

    def _new_group(self, kernel: Kernel) -> FusionGroup:
        group = FusionGroup(kernel.loops, len(self.steps), kernel.ordered)
        self.steps.append(group)
        self.groups.append(group)
        return group

    def _add_kernel(self, kernel: Kernel, op: Op, reason: str) -> None:
        """Add a kernel that writes into the op's results, which exist already."""
        if any(variable.extent == 0 for variable in kernel.loops):
            return
        group = self._new_group(kernel)
        group.is_open = op.kind in (hlo.CONCATENATE, hlo.DYNAMIC_UPDATE_SLICE)
        group.is_sequential = not group.is_open
        for store in kernel.stores:
            self._ask(group, group.add_store(store, op.results, False, reason))

    def _update(self, op: Op, kernel: Kernel) -> None:
        self._add_kernel(kernel, op, "it is updated in place")
        for result, source in zip(op.results, op.operands, strict=False):
            self.updated[source] = len(self.steps)
            self._add(Inherit(result, source))

    def _seek_outliers(self, op: Op, requests: Requests) -> None:
        """Join a kernel that runs before the result is read, or else make one."""
        reader = max(self.needed.get(op.result, -1), *[group.position for group in requests], -1)
        earlier = [group for group in self.groups[-_SIBLINGS_TRIED:] if group.position > reader]
        for group in earlier:
            if store := outliers.hosted_store(op, group):
                break
        else:
            loops, at = loops_over(op.operands[0].shape)
            group, store = self._new_group(Kernel(loops, ())), outliers.raising_store(op, (), at)
        group.has_reduction = True  # So it will not become a matrix product's epilogue.
        self._ask(group, group.add_store(store, op.results, False, "it is seldom raised"))
        self._add(Inherit(op.result, op.operands[1]))

    # Groups

    def _ask(self, group: FusionGroup, node: Node, demand: Demand | None = None) -> None:
        for element in group.ask(node, demand):
            value = element.value
            if value not in self.cones and value not in group.sources:
                group.sources.add(value)
                group.size += _BUFFER_INSTRUCTIONS if value.shape else 0
            if value.op is not None:
                self.requests[value.op].setdefault(group, []).append(element)

    def _define(self, group: FusionGroup, elements: Iterable[Element]) -> None:
        for element in elements:
            assert element.value.op is not None
            definition = group.definitions[element] = define(element)
            group.size += code_size(element.value.op) + index_size(element, definition)
            self._ask(group, definition, group.demands[element])

    def _store(self, op: Op, requests: Requests, reason: str) -> None:
        """Write the op's results from a kernel that runs before all that read them."""
        group, at = self._home(op, requests)
        group.sources |= self.cones[op.results[0]].sources
        group.expects_product |= self.cones[op.results[0]].has_product
        asked = {element.value for elements in requests.values() for element in elements}
        for result in [x for x in op.results if x in self.needed or x in asked]:
            element = Element(result, at)
            group.ask(
                group.add_store(
                    write(0, linearise(at, result.shape), element), [result], True, reason
                )
            )
            group.size += _BUFFER_INSTRUCTIONS
            self._define(group, [element])

    def _home(self, op: Op, requests: Requests) -> tuple[FusionGroup, Indices]:
        """The kernel that stores the op, and at which index: a user, a sibling or a new one."""
        reader = max(self.needed.get(result, -1) for result in op.results)
        user = max(requests, key=lambda group: group.position, default=None)
        if user and user.position > reader and self._can_host(user, op, requests):
            return user, requests[user][0].indices
        loops, at = loops_over(op.results[0].shape)
        sibling = self._sibling(op, loops, max(reader, user.position if user else -1))
        return sibling or self._new_group(Kernel(loops, ())), at

    def _can_host(self, group: FusionGroup, op: Op, requests: Requests) -> bool:
        """Whether a kernel that uses the op can also store it, as it passes."""
        elements = requests[group]
        if not group.is_open or len({element.indices for element in elements}) != 1:
            return False
        alone = self._reason_to_store(op, {group: elements})
        if alone or self._overwrite_hazard(op, {group: elements}):
            return False
        return group.visits_once(elements[0], whole_nest=group.has_product or group.expects_product)

    def _sibling(self, op: Op, loops: Loops, latest: int) -> FusionGroup | None:
        """A kernel with the same loops and inputs, running before the step at `latest`."""
        cone = self.cones[op.results[0]]
        if cone.has_product or not self.updated.keys().isdisjoint(op.operands):
            return None
        latest = max(latest, self._deadline(op) if op.kind in READS_OF_PARTS else -1)
        large = {x for x in cone.sources if 2 * most_elements(x) >= most_elements(op.results[0])}
        if op.kind is hlo.REDUCE:  # Sums of x * x and y * y can share one pass with that of x * y.
            large = large.union(*[self.reduced_with.get(x, ()) for x in large])
        for group in reversed(self.groups[-_SIBLINGS_TRIED:]):
            if (
                group.position > latest
                and group.is_open
                and group.loops == loops
                and group.size < MOST_INSTRUCTIONS / 2
                and not (group.has_product or group.expects_product)
                and not large.isdisjoint(group.sources)
            ):
                return group
        return None


def _free_ops_behind(captures: Iterable[Value], is_gone: Callable[[Value], bool]) -> list[Op]:
    """The views and constants that make outer values. A region repeats them to avoid a copy.

    A slice of an array that `is_gone` stays outside, since it is the lesser copy.
    """
    ops: dict[Op, None] = {}
    pending = [(value.op, False) for value in captures]
    while pending:
        op, ready = pending.pop()
        if op is None or op in ops or op.kind is hlo.TRANSPOSE or not is_free(op):
            continue
        if op.kind is hlo.SLICE and any(map(is_gone, viewed(op.operands[0]))):
            continue
        if ready:
            ops[op] = None
        else:
            pending += [(op, True), *((operand.op, False) for operand in op.operands)]
    return list(ops)
