"""Traces one call of a jitted function, and finds out for how long that trace stays right."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from plait.frontend.lazy.nodes import UNKNOWABLE, Node, Spec, Step
from plait.frontend.lazy.traces import current
from plait.frontend.tracing.edits import Editing, Edits, refusing_edits
from plait.frontend.tracing.overlaps import is_in_c_order, is_misled
from plait.frontend.tracing.reads import find_reads
from plait.frontend.tracing.signatures import Invocation
from plait.frontend.tracing.snapshots import Draws, Snapshot
from plait.frontend.tracing.trace import Traced, mutable_scalars, name_of, trace_leaves
from plait.frontend.tracing.trees import flatten
from plait.numpy.arrays import Array
from plait.numpy.memory import writing
from plait.numpy.steps import built_step

# So many traces of one signature compile in the numbers that they read. Later ones pass them to
# the program, which then serves whatever those become.
_MOST_BAKED = 2


class Recording(NamedTuple):
    traced: Traced  # With `edits`, it gives a pair: the function's result, and their new arrays.
    edits: Edits | None
    snapshot: Snapshot | None  # None if the trace is good for one call only.
    arrays: list[Any]  # Those that the function can read besides its arguments.
    live: tuple[int, ...]  # The captured arrays that are the user's own, and so may change.
    seen: Mapping[int, Any]  # The containers and objects that it can reach so, by their ids.

    def holds(self) -> bool:
        return self.snapshot is not None and self.snapshot.holds()

    def is_misled_by(self, leaves: Sequence[Any]) -> bool:
        """Whether these arguments overlap, or have strides, in a way that the trace gets wrong."""
        if self.traced.in_c_order and not all(
            is_in_c_order(leaves[i]) for i in self.traced.in_c_order
        ):
            return True
        return is_misled(self.traced, leaves, self.arrays)


def record_call(
    function: Callable[..., Any],
    call: Invocation,
    specs: Sequence[Spec],
    names: Sequence[str],
    earlier: int,
    is_repeat: bool,
) -> Recording:
    """Trace the call on stand-ins of these specs.

    `earlier` counts the traces of this signature that have gone out of date. The first trace takes
    all that it reads to be constant, which gives the best program.
    """
    edits: Edits | None = None

    def on_leaves(*tracers: Array) -> Any:
        nonlocal edits
        arguments: Any = call.structure.unflatten(tracers)
        editing = Editing(arguments, tracers)
        result = call.apply(function, arguments)
        edits, arrays = editing.edits()
        return result if edits is None else (result, arrays)

    reads = find_reads(function, *[value for _, value in call.static])
    snapshot, bake, declared = Snapshot(reads), earlier < _MOST_BAKED, mutable_scalars(call.leaves)
    may_change = snapshot.owners() if earlier and current.trace is None else []
    logs = [(x, len(x)) for x in reads.seen.values() if isinstance(x, (list, deque))]
    unedited = refusing_edits(
        call.arguments,
        f"{name_of(function)} changes a dict or a list from outside that is also its argument. "
        "Change it through the argument, or pass a copy",
    )
    with unedited, Draws(reads) as draws, _veiled(may_change) as veils:
        traced = trace_leaves(
            on_leaves,
            specs,
            name_of(function),
            bake,
            names,
            writes=True,
            declared=declared,
            is_repeat=is_repeat,
        )
    unseen = {veil: x for veil, x in veils.items() if veil.value is None and not veil.walked}
    live = tuple([n for n, x in enumerate(traced.captured) if x.node in unseen])
    traced = replace(traced, captured=tuple([unseen.get(x.node, x) for x in traced.captured]))
    snapshot.forget(unseen.values())
    is_passing = (
        draws.happened
        or draws.fetched
        or reads.advances
        or any(x.is_traced for x in traced.captured)  # The trace around it will be another.
        or not {*map(id, traced.outside)} <= {*map(id, unseen.values())}
        or any(_has_tracer(islice(log, length, None)) for log, length in logs)
        or not snapshot.holds()  # It has itself changed what it reads.
    )
    lasting = None if is_passing else snapshot
    return Recording(traced, edits, lasting, reads.arrays, live, reads.seen)


def _has_tracer(appended: Iterable[Any]) -> bool:
    """Whether a traced array was appended to a list. Then each call must append its own."""
    return any(type(x) is Array and x.is_traced for x in flatten(list(appended))[0])


@lru_cache(maxsize=256)
def _identity(spec: Spec) -> Step:
    return built_step(lambda builder, x: x, [spec], {})


@contextmanager
def _veiled(arrays: Sequence[Array]) -> Iterator[dict[Node, Array]]:
    """Give each array a pending node of the same value meanwhile. Other threads see no change.

    If nothing evaluates that node, then no decision was taken on the array's elements, and the
    trace is right whatever they become.
    """
    veils = {}
    with writing():
        for x in arrays:
            if (node := x.own_node) and node.weight != UNKNOWABLE:
                same = _identity(node.spec)
                x.own_node = veil = Node(node.spec, None, node.weight, same, (node,), node.since)
                veils[veil] = x, node
    try:
        yield {veil: x for veil, (x, _) in veils.items()}
    finally:
        with writing():
            for veil, (x, node) in veils.items():
                if x.own_node is veil:
                    x.own_node = node
