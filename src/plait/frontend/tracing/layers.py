"""Traces the layers and the loss of a pipeline on the whole batch, and joins them into a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, wraps
from typing import Any

from plait.autodiff.markers import CHECKPOINT
from plait.dialects import stablehlo as hlo
from plait.distributed.mpmd.batches.staging import TracedModel
from plait.errors import PlaitTypeError
from plait.frontend.lazy.nodes import Spec, spec_of
from plait.frontend.tracing.arguments import shown
from plait.frontend.tracing.reads import find_reads
from plait.frontend.tracing.snapshots import Draws, Snapshot
from plait.frontend.tracing.trace import Traced, name_of, trace, unsupported_write
from plait.frontend.tracing.trees import flatten, tree_map
from plait.ir import Builder, Kind, Op, Rebuilder, Value
from plait.ir.equivalence import region_key
from plait.numpy.arrays import Array
from plait.opt.tensor.dead_values import without_dead_values
from plait.opt.tensor.loops import is_invariant

Layer = Callable[[Any, Any], Any]


class Layers:
    """The trace of each layer, and then of the loss. The arguments are trees of `Spec`s."""

    def __init__(
        self, functions: Sequence[Layer], params: Sequence[Any], x: Any, y: Any, bake: bool
    ) -> None:
        self._params, self._x, self._y, self._bake = params, x, y, bake
        self.traces: list[Traced] = []
        self._is_private = [False] * len(flatten(x)[0])  # Of each leaf of `h`.
        reads = find_reads(*functions)
        self._snapshot = Snapshot(reads)
        self._outside = {id(array.owner) for array in reads.arrays if type(array) is Array}
        with Draws(reads) as draws:
            h = x
            for layer, weights in zip(functions, params, strict=False):
                h = self._trace(layer, (weights, h), first=len(flatten(weights)[0]))
            self.results = self._trace(functions[-1], (h, y), first=0)
        self._is_lasting = not (draws.happened or draws.fetched or reads.advances)
        self.captured = [array for traced in self.traces for array in traced.captured]

    def holds(self) -> bool:
        """Whether tracing again would give the same: nothing that they read has changed."""
        return self._is_lasting and self._snapshot.holds()

    @cached_property
    def key(self) -> Hashable:
        """A key that is equal for traces that differ only in the elements of what they capture."""
        return tuple([(region_key(traced.region), traced.structure) for traced in self.traces])

    def _trace(self, function: Layer, arguments: tuple[Any, Any], first: int) -> Any:
        """Trace one layer. It may write to the unshared leaves of `h`, which begin at `first`."""
        private = {first + i for i, flag in enumerate(self._is_private) if flag}

        @wraps(function)
        def noting_aliases(*tracers: Any) -> Any:
            given = enumerate(flatten(tracers)[0])
            visible = {id(x) for position, x in given if position not in private} | self._outside
            result = function(*tracers)
            owners = [id(x.owner) if type(x) is Array else None for x in flatten(result)[0]]
            counts = Counter(owners)
            self._is_private = [
                o is not None and counts[o] == 1 and o not in visible for o in owners
            ]
            return result

        unplaced = tree_map(lambda spec: spec_of(spec.shape, spec.dtype, spec.weak), arguments)
        traced = trace(noting_aliases, *unplaced, bake=self._bake, writes=True)
        if traced.outside or not private.issuperset(traced.written):
            raise unsupported_write(name_of(function), is_argument=not traced.outside)
        self.traces.append(traced)
        return traced.structure.unflatten(traced.specs)

    def check_loss(self, has_aux: bool) -> None:
        loss = self.results
        if isinstance(loss, (tuple, list)) and len(loss) == 2:
            loss = loss[0]
        elif has_aux:
            raise PlaitTypeError(
                f"with has_aux the loss must give (loss, metrics), not {shown(loss)}"
            )
        if not isinstance(loss, Spec) or loss.shape or loss.type.element.kind is not Kind.FLOAT:
            raise PlaitTypeError(f"the loss must be one floating-point number, not {shown(loss)}")

    def joined(self, runs: Sequence[range], constants: Sequence[Any]) -> TracedModel:
        """The model with a stage for each run of layers. `constants` stand for `captured`."""
        values: list[Value] = []

        def arguments(tree: Any, name: str = "") -> list[Value]:
            return [Value(spec.type, name) for spec in flatten(tree)[0]]

        def apply(traced: Traced, given: Sequence[Value], ops: list[Op]) -> Sequence[Value]:
            builder, captured = Builder(), [Value(array.spec.type) for array in traced.captured]
            values.extend(captured)
            results = _Bypasser(builder).inline(
                without_dead_values(traced.region), [*given, *captured]
            )
            ops += builder.ops
            return results[: len(traced.specs)]

        weights: list[list[Value]] = [[] for _ in runs]
        ops: list[list[Op]] = [[] for _ in range(len(runs) + 1)]
        inputs, targets = arguments(self._x, "x"), arguments(self._y, "y")
        h: Sequence[Value] = inputs
        for stage, run in enumerate(runs):
            for layer in run:
                weights[stage] += (own := arguments(self._params[layer]))
                h = apply(self.traces[layer], [*own, *h], ops[stage])
        results = apply(self.traces[-1], [*h, *targets], ops[-1])
        known = dict(zip(values, constants, strict=True))
        return TracedModel(weights, [*inputs, *targets], known, ops, results)


class _Bypasser(Rebuilder[Builder]):
    """Takes a value around a checkpoint or a loop that only passes it on.

    A mask that travels beside `h` is then still known to depend on no weight.
    """

    def visit(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        results = self.keep(op, operands)
        if op.kind is hlo.WHILE:
            return [operands[i] if is_invariant(op, i) else x for i, x in enumerate(results)]
        if op.kind is CHECKPOINT:
            passed = dict(zip(op.regions[0].arguments, operands, strict=True))
            return list(map(passed.get, op.regions[0].results, results))
        return results
